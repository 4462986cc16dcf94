"""A server's loop, on a virtual clock."""

from types import SimpleNamespace

import pytest

from gpuwarden.bench.loads import loops


@pytest.mark.parametrize(("rate", "answered"), [(0.2, 3), (50, 1)])
def test_a_slow_stream_gets_time_for_its_last_requests(monkeypatch, rate, answered):
    """Four requests come at the end, and each takes a wake-up's two seconds."""
    clock, reports = SimpleNamespace(now=0.0), {}

    class Waking(loops.Server):
        def answer(self):
            clock.now += 2
            yield

    monkeypatch.setattr(loops, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(loops, "gc", SimpleNamespace(freeze=lambda: None))
    monkeypatch.setattr(loops, "arrivals", lambda *_: [0.0] * 4)
    server = Waking({"tokens": 2, "rate": rate})
    server.schedule(1, [0.2])
    server.run(SimpleNamespace(has_command=bool, report=lambda _, **more: reports.update(more)))
    assert sum(bool(tokens) for _, tokens in reports["answers"]) == answered
