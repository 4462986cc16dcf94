import subprocess
import sys
import threading
import time

import pytest
from aiohttp import web

from gpuwarden.telemetry.influx.outbox import MEMORY_BYTES
from gpuwarden.telemetry.influx.spool import Spool
from influx.harness import points
from waiting import eventually

# Reports what the event loop imports or opens, and then waits to be killed.
AGENT = """
import asyncio, pathlib, sys, threading, uvloop
from gpuwarden.config.sections import InfluxSettings
from gpuwarden.telemetry.influx import InfluxOutput

def audit(event, arguments):
    if event in ("import", "open") and threading.current_thread() is threading.main_thread():
        print(event, arguments[0], flush=True)

async def main():
    settings = InfluxSettings(url=sys.argv[1], flush_seconds=0.1)
    output = InfluxOutput(settings, pathlib.Path(sys.argv[2]), print)
    sys.addaudithook(audit)
    task = asyncio.create_task(output.run())
    for line in ("m n=1i 1", "m n=2i 2"):
        before = output.stats.spool_bytes
        output.submit([line])
        while output.stats.spool_bytes == before:
            await asyncio.sleep(0.01)
    print("spooled", flush=True)
    await task

uvloop.run(main())
"""


def fill(folder, batches) -> None:
    spool = Spool(folder, 1 << 30)
    for lines in batches:
        spool.append([line.encode() for line in lines])


def test_a_kill_during_a_hung_write_loses_nothing(server, start, folder):
    server.hanging = True
    command = [sys.executable, "-c", AGENT, server.url, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as agent:
        try:
            assert agent.stdout.readline() == "spooled\n"
        finally:
            agent.kill()
    server.mend()
    start(server.url).reaches(written=2, dropped=0)


def test_a_slow_write_that_succeeds_is_not_sent_again(server, start):
    server.hanging = True
    output = start(server.url)
    output.spools(points(5))
    output.spools(points(5, 5))
    server.mend()
    output.reaches(written=10, spool_bytes=0)
    assert server.stored == points(10) and output.changes == []


def test_a_write_of_a_second_is_no_stall_and_the_last_one_is_awaited(server, start):
    """InfluxDB 3 answers at the next flush of its log."""
    server.delay = 1.0
    output = start(server.url)
    output.submit(points(5))
    eventually(lambda: server.writes)
    output.submit(points(5, 5))
    eventually(lambda: output.stats.spool_bytes or len(server.writes) == 2)
    assert output.stats.spool_bytes == 0
    output.close()
    assert (output.stats.written, output.stats.spool_bytes) == (10, 0)


def test_a_write_times_out(server, start):
    server.hanging = True
    output = start(server.url, timeout_seconds=0.2)
    output.submit(points(5))
    assert "no answer in 0.2 s" in output.problem()
    server.mend()
    output.reaches(written=5)


def test_close_sends_the_last_points(server, start):
    output = start(server.url, flush_seconds=60)
    output.submit(points(5))
    output.close()
    assert server.stored == points(5)


def test_close_spools_what_a_hung_server_has_not_taken(server, start):
    server.hanging = True
    output = start(server.url, flush_seconds=60)
    output.submit(points(5))
    began = time.monotonic()
    output.close()
    assert time.monotonic() - began < 2.5
    server.mend()
    start(server.url).reaches(written=5)


def test_a_hung_disk_holds_up_neither_writes_nor_close(server, start, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(Spool, "check", lambda spool: released.wait())
    output = start(server.url)
    for sent in (1, 2):
        output.submit(points(1, sent))
        output.reaches(written=sent)
    began = time.monotonic()
    output.close()
    released.set()
    assert time.monotonic() - began < 3


def test_fresh_points_overtake_a_backlog(server, start, folder):
    fill(folder, (points(600, 600 * n, padding=1000) for n in range(10)))
    server.hanging = True
    output = start(server.url)
    eventually(lambda: server.writes)
    output.spools(["fresh n=1i 1"])
    server.mend()
    output.reaches(written=6001, spool_bytes=0)
    assert "fresh n=1i 1" in server.writes[1].lines and len(server.writes) >= 10


def test_a_batch_that_always_fails_holds_up_no_other(server, start, folder):
    fill(folder, [points(600, padding=1000), ["poison" * 100_000]])
    server.answer = lambda write: web.Response(status=500) if "poison" in write.lines[0] else None
    output = start(server.url)
    output.reaches(written=600)


def test_a_split_under_a_rate_limit_ends_and_repeats_nothing(server, start, folder):
    def answer(write):
        if len(write.lines) > 2:
            return web.Response(status=413)
        return web.Response(status=429) if len(server.writes) % 4 == 0 else None

    fill(folder, [points(16)])
    server.answer = answer
    start(server.url).reaches(written=16, spool_bytes=0, dropped=0)
    assert sorted(server.stored) == sorted(points(16))


def test_every_point_is_written_or_counted_as_dropped(server, start):
    server.fail(503)
    output = start(server.url, spool_mib=1 / 64)
    for batch in range(12):
        output.spools(points(300, 300 * batch))
        assert output.stats.spool_bytes <= 16 << 10
    server.mend()
    eventually(lambda: output.stats.written + output.stats.dropped == 3600)
    assert output.stats.dropped > 0 and set(points(300, 3300)) <= set(server.stored)


def test_with_no_spool_memory_keeps_only_the_newest(server, start, folder):
    server.fail(503)
    output = start(server.url, spool_mib=0)
    output.submit(points(6000, padding=1000))
    output.reaches(up=False)
    kept = 6000 - output.stats.dropped
    assert 0.8 * MEMORY_BYTES < kept * 1000 < MEMORY_BYTES
    server.mend()
    output.reaches(written=kept)
    assert server.stored == points(kept, 6000 - kept, padding=1000) and not folder.exists()


def test_neither_odd_text_nor_a_failing_callback_stops_it(server, start, caplog):
    server.fail(503)
    output = start(server.url)
    output._output._on_change = lambda problem: 1 / 0
    output.spools(["", 'm s="\udc80" 1'])
    eventually(lambda: "ZeroDivisionError" in caplog.text)
    server.mend()
    output.reaches(written=1)
    output.close()
    caplog.clear()


@pytest.mark.parametrize(
    ("harm", "mend", "words"),
    [
        ("! cat /dev/zero > disk/filler", "rm disk/filler", "No space left"),
        ("mount -o remount,ro disk", "mount -o remount,rw disk", "Read-only"),
    ],
    ids=["full", "read-only"],
)
def test_a_bad_disk_stops_only_the_spool(server, start, small_disk, harm, mend, words):
    folder, succeeds = small_disk
    server.fail(503)
    output = start(server.url, folder=folder)
    output.spools(points(10))
    eventually(lambda: succeeds(harm))
    output.submit(points(2000, 10))
    eventually(lambda: words in output.problem())

    server.mend()
    output.reaches(written=2010, spool_bytes=0, dropped=0)
    eventually(lambda: succeeds(mend))
    output.recovers()
    server.fail(503)
    output.spools(points(10, 2010))
    output.close()
    server.mend()
    start(server.url, folder=folder).reaches(written=10, spool_bytes=0)
    assert sorted(server.stored) == sorted(points(2020))


def test_points_that_can_go_nowhere_are_counted_at_close(server, start, tmp_path, caplog):
    (tmp_path / "file").touch()
    server.fail(503)
    output = start(server.url, folder=tmp_path / "file" / "spool")
    output.submit(points(7))
    output.reaches(up=False)
    output.close()
    assert output.stats.dropped == 7 and "lost 7 points" in caplog.text


def test_the_spool_leaves_room_on_its_disk_for_stored_limits(small_disk):
    folder, succeeds = small_disk
    spool = Spool(folder, 1 << 30)
    with pytest.raises(OSError, match="No space"):
        for first in range(0, 100_000, 10):
            spool.append([line.encode() for line in points(10, first)])
    assert spool.size and succeeds("head -c 12k /dev/zero > disk/tenants.json")
