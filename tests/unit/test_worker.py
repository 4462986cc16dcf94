import asyncio
import threading
import time

import pytest
import uvloop

from gpuwarden.host.worker import Worker


def test_behind_a_stuck_call_one_is_refused_and_submitted_ones_wait_their_turn():
    async def scenario():
        worker, released, ran = Worker("test"), threading.Event(), []
        with pytest.raises(TimeoutError):
            await worker.call(released.wait, 0)
        with pytest.raises(TimeoutError):
            await worker.call(lambda: ran.append("refused"), 3600)
        first, cancelled, last = (worker.submit(lambda n=n: ran.append(n)) for n in range(3))
        cancelled.cancel()
        released.set()
        await asyncio.gather(first, last)
        assert ran == [0, 2]
        with pytest.raises(ZeroDivisionError):
            await worker.call(lambda: 1 / 0, 3600)
        worker.stop()

    asyncio.run(scenario())


@pytest.mark.parametrize("was_held_too", [False, True])
def test_a_call_does_not_time_out_because_the_loop_was_held_up(was_held_too):
    async def scenario():
        worker, released, loop = Worker("test"), threading.Event(), asyncio.get_running_loop()

        def hold_up():
            if was_held_too:
                loop.call_later(0.55, released.set)
            else:
                released.set()
            time.sleep(1.0)

        loop.call_later(0.001, hold_up)
        assert await worker.call(released.wait, 0.5)
        worker.stop()

    uvloop.run(scenario())


def test_a_stuck_call_times_out_though_the_loop_is_always_late():
    async def scenario():
        worker, released = Worker("test"), threading.Event()
        call = asyncio.ensure_future(worker.call(released.wait, 0.01))
        for _ in range(20):
            time.sleep(0.02)  # noqa: ASYNC251
            await asyncio.sleep(0)
        assert isinstance(call.exception(), TimeoutError)
        released.set()
        worker.stop()

    uvloop.run(scenario())
