"""The simulator does what was measured on hardware, including what defeats naive throttles."""

import signal
import time

import pynvml
import pytest

from sim import tenants
from sim.harness import sleep_until
from waiting import eventually


def wall_us():
    return time.time_ns() // 1000


def device_samples(card, since_us):
    try:
        return pynvml.nvmlDeviceGetSamples(card, pynvml.NVML_GPU_UTILIZATION_SAMPLES, since_us)[1]
    except pynvml.NVMLError_NotFound:
        return []


def credits(card, since_us):
    samples = pynvml.nvmlDeviceGetProcessUtilization(card, since_us)
    assert len(samples) == len({sample.pid for sample in samples})
    return {sample.pid: sample.smUtil for sample in samples}


def shares(simulator, processes, meanwhile):
    """Each process's true percentage of the card while `meanwhile` runs."""
    began = time.monotonic()
    before = [simulator.busy_seconds(pid=process.pid) for process in processes]
    meanwhile()
    after = [simulator.busy_seconds(pid=process.pid) for process in processes]
    elapsed = time.monotonic() - began
    return [100 * (end - start) / elapsed for start, end in zip(before, after, strict=True)]


def open_windows(clients, period, windows, origin):
    processes = [clients.start_ready(tenants.work_in_window, period, *window) for window in windows]
    for process in processes:
        print(origin, file=process.stdin, flush=True)
    return processes


def test_a_sample_credits_the_whole_card_to_one_pid(clients, cards):
    pids = {clients.start_ready(tenants.queue_work, 60).pid for _ in range(2)}
    since = wall_us() + 200_000
    eventually(lambda: len(device_samples(cards[0], since)) >= 3)
    while True:
        samples = device_samples(cards[0], since)
        latest = credits(cards[0], samples[-2].timeStamp)
        overall = credits(cards[0], since)
        if len(device_samples(cards[0], since)) == len(samples):
            break  # No sample was taken between the readings.

    assert list(latest.values()) == [100]
    assert set(latest) < pids
    assert sum(overall.values()) == pytest.approx(100, abs=1)
    assert {sample.sampleValue.uiVal for sample in samples} == {100}
    assert samples[-1].timeStamp - samples[-2].timeStamp == pytest.approx(200_000, abs=20_000)


def test_an_idle_card_credits_zeros_to_its_last_tenant(clients, cards):
    eventually(lambda: device_samples(cards[0], 0))
    with pytest.raises(pynvml.NVMLError_NotFound):
        credits(cards[0], 0)

    tenant = clients.start_ready(tenants.queue_work, 0.01)
    since = wall_us() + 250_000
    eventually(lambda: device_samples(cards[0], since))
    assert credits(cards[0], since) == {tenant.pid: 0}
    with pytest.raises(pynvml.NVMLError_NotFound):
        credits(cards[0], wall_us() + 10_000_000)


@pytest.mark.parametrize(("period", "locks"), [(0.1, True), (0.0893, False)])
def test_a_period_that_divides_the_samplers_locks_phase(simulator, clients, cards, period, locks):
    eventually(lambda: device_samples(cards[0], 0))
    sampled_at = device_samples(cards[0], 0)[-1].timeStamp / 1e6 - time.time() + time.monotonic()
    # Puts that instant late in the smaller window, which a delayed client still reaches in time.
    small, large = open_windows(clients, period, [(0, 0.3), (0.35, 0.95)], sampled_at - 0.02)
    since = wall_us() + 200_000

    true_small, true_large = shares(simulator, [small, large], lambda: time.sleep(2.8))

    credited = credits(cards[0], since)
    assert true_large > true_small
    assert (credited.get(small.pid, 0) > 2 * credited.get(large.pid, 0)) == locks


@pytest.mark.parametrize(("kind", "low", "high"), [("deep", 70, 101), ("graph", 5, 45)])
def test_a_fixed_duty_of_signals_holds_only_shallow_queues(simulator, clients, kind, low, high):
    tenant = clients.start_ready(tenants.load, kind)

    def allow_30_percent():
        began = time.monotonic()
        for cycle in range(15):
            tenant.send_signal(signal.SIGCONT)
            time.sleep(0.03)
            tenant.send_signal(signal.SIGSTOP)
            sleep_until(began + (cycle + 1) / 10)

    assert low < shares(simulator, [tenant], allow_30_percent)[0] < high


def test_time_slicing_loses_nine_percent(simulator, clients):
    both = [clients.start_ready(tenants.queue_work, 60) for _ in range(2)]
    assert shares(simulator, both, lambda: time.sleep(1)) == pytest.approx([45.5, 45.5], abs=2)


def test_overlapping_windows_lose_work_that_turns_keep(simulator, clients):
    def measure(windows):
        processes = open_windows(clients, 0.1, windows, time.monotonic())
        measured = shares(simulator, processes, lambda: time.sleep(1.5))
        for process in processes:
            process.kill()
        return measured

    def turns_keep_more():
        """A tenant that wakes late misses its turn, so a busy machine only takes work away."""
        overlapping = measure([(0, 0.3), (0, 0.6)])
        assert overlapping[0] < 20
        assert overlapping[1] < 53
        in_turns = measure([(0, 0.3), (0.35, 0.95)])
        return in_turns[0] > 1.3 * overlapping[0] and sum(in_turns) > 1.15 * sum(overlapping)

    eventually(turns_keep_more, 30)
