"""One card's NVML goes wrong. The agent stays up, and the other card stays managed."""

import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from pynvml import NVML_ERROR_UNKNOWN

from gpuwarden.sim import SimulatedGpu
from memory.remote import Remote, serve
from programs import allocator, open_gpu
from rig import GPUWARDEN, Rig
from waiting import eventually, stays

AT_START = ["nvmlDeviceGetHandleByIndex", "nvmlDeviceGetUUID", "nvmlDeviceGetName"]
EACH_TICK = [
    "nvmlDeviceGetComputeRunningProcesses",
    "nvmlDeviceGetGraphicsRunningProcesses",
    "nvmlDeviceGetMemoryInfo",
    "nvmlDeviceGetUtilizationRates",
    "nvmlDeviceGetProcessUtilization",
]


def gpu(rig, index=0):
    return rig.gpus()[index]


def holds_two_cards():
    open_gpu(0), open_gpu(1)
    input("ready\n")


def assert_kills_on(rig, index):
    job = rig.run("--no-shim --memory 100Mi", allocator, index)
    assert job.process.wait(15) == 128 + signal.SIGKILL


@pytest.fixture(scope="module")
def shared():
    """Two cards, with a tenant called job within its limits on the first."""
    with Rig() as rig:
        rig.start_agent(gpus=[SimulatedGpu()] * 2)
        rig.job = rig.run("--no-shim --name job --cores 30 --memory 1Gi", allocator)
        eventually(lambda: rig.use("job"))
        yield rig


@contextmanager
def counted(rig, counter):
    """The counter must rise after the block, and the card must recover once faults are cleared."""
    before = gpu(rig)["anomalies"].get(counter, 0)
    try:
        yield
        eventually(lambda: gpu(rig)["anomalies"].get(counter, 0) > before)
        assert_kills_on(rig, 1)
    finally:
        rig.simulator.clear_faults()
    eventually(lambda: not gpu(rig)["problems"] and rig.use("job").get("memory_bytes"))
    assert rig.job.is_alive() and "internal_errors" not in gpu(rig)["anomalies"]


@pytest.mark.parametrize("function", EACH_TICK)
def test_a_call_fails(shared, function):
    with counted(shared, "nvml_errors"):
        shared.simulator.fail_nvml(function, NVML_ERROR_UNKNOWN, gpu=0)


@pytest.mark.parametrize("function", EACH_TICK)
def test_a_call_hangs(shared, function):
    with counted(shared, "nvml_timeouts"):
        shared.simulator.hang_nvml(function, gpu=0)


def test_a_lost_card_is_unknown_and_not_idle(shared):
    with counted(shared, "nvml_errors"):
        shared.simulator.lose_gpu(0)
        eventually(lambda: any("lost" in e["message"] for e in shared.events("gpu_problem")))
        lost = gpu(shared)
        assert not lost["managed"]
        assert lost["utilization"] is None and lost["memory_used_bytes"] is None
        assert shared.client.request("GET", "/healthz")["status"] == "degraded"
        status = shared.cli("status").stdout
        assert "? % busy" in status and "? / 30" in status


def test_utilisation_over_100(shared):
    with counted(shared, "impossible_utilization"):
        shared.simulator.report_utilization(0, 250)
        eventually(lambda: gpu(shared)["utilization"] is None)


def test_process_memory_not_available(shared):
    with counted(shared, "unknown_memory"):
        shared.simulator.hide_process_memory(0)
        eventually(lambda: shared.use("job").get("memory_bytes", 0) is None)


def test_usage_without_samples_is_unknown(shared):
    eventually(lambda: shared.use("job").get("usage") == 0)
    with counted(shared, "nvml_errors"):
        shared.simulator.fail_nvml("nvmlDeviceGetProcessUtilization", NVML_ERROR_UNKNOWN, gpu=0)
        eventually(lambda: shared.use("job").get("usage", 0) is None)


def test_cards_that_are_sick_from_the_start(rig):
    sick = 2 * len(AT_START)
    rig.simulator.start([SimulatedGpu()] * (sick + 1))
    for index, function in enumerate(AT_START):
        rig.simulator.fail_nvml(function, NVML_ERROR_UNKNOWN, gpu=2 * index)
        rig.simulator.hang_nvml(function, gpu=2 * index + 1)
    rig.start_agent()
    managed = [gpu(rig, index)["managed"] for index in range(sick)]
    assert managed == [False, False, False, False, True, False]  # A card can do without a name.
    assert_kills_on(rig, sick)
    rig.simulator.clear_faults()
    eventually(lambda: all(gpu(rig, index)["managed"] for index in range(sick)))

    rig.simulator.hang_nvml("nvmlDeviceGetMemoryInfo")
    eventually(lambda: not gpu(rig)["managed"])
    assert rig.stop_agent() == 0


@pytest.mark.parametrize("function", ["nvmlDeviceGetUUID", "nvmlDeviceGetMemoryInfo"])
def test_an_agent_that_cannot_read_a_card_from_its_start_lifts_no_cap_on_it(rig, function):
    def has_shim(name, index):
        return [each["has_shim"] for each in rig.use(name, index).get("processes", [])] == [True]

    rig.start_agent(gpus=[SimulatedGpu(memory_mib=8000)] * 2)
    sick, well = (Remote(rig.run(f"--name on{n} --memory 25%", serve, n)) for n in (0, 1))
    assert sick("take(100)") is well("take(100)") is True
    both = rig.run("--name both --memory 25%", holds_two_cards)
    both.line()
    rig.stop_agent(signal.SIGKILL)
    rig.simulator.fail_nvml(function, NVML_ERROR_UNKNOWN, gpu=0)
    rig.start_agent()
    eventually(lambda: has_shim("on1", 1) and has_shim("both", 1))
    assert stays(lambda: sick("total(0)") == 2000, 0.6)
    assert (sick("take(3000)"), sick("take(100)")) == ("CUDA_ERROR_OUT_OF_MEMORY", True)
    rig.simulator.clear_faults()
    rig.client.request("PATCH", "/v1/tenants/on0/limits", {"memory": "50%"})
    eventually(lambda: sick("total(0)") == 4000 and has_shim("on0", 0))


@pytest.mark.parametrize("function", ["nvmlInit", "nvmlDeviceGetCount"])
def test_nvml_that_cannot_start_is_one_line(rig, function):
    rig.simulator.start()
    rig.simulator.fail_nvml(function, NVML_ERROR_UNKNOWN)
    done = rig.cli("agent", "--simulate", timeout=20)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and "NVML cannot start" in line


@pytest.mark.parametrize("function", ["nvmlInit", "nvmlDeviceGetCount"])
def test_ctrl_c_works_while_nvml_hangs_at_start(rig, function):
    rig.simulator.start()
    rig.simulator.hang_nvml(function)
    agent = rig.popen([*GPUWARDEN, "agent", "--simulate"])
    eventually(lambda: "libnvidia-ml" in Path(f"/proc/{agent.pid}/maps").read_text())
    assert stays(lambda: not rig.paths.api_socket.exists(), 0.3)
    agent.send_signal(signal.SIGINT)
    assert (agent.wait(10), agent.stderr.read()) == (130, "")


def test_a_card_with_no_memory_figure(rig):
    rig.simulator.start()
    rig.simulator.hide_device_memory(0)
    rig.start_agent()
    job = rig.run("--no-shim --name job --memory 0.1%", allocator)
    eventually(lambda: rig.use("job"))
    assert gpu(rig)["memory_total_bytes"] is None and rig.use("job")["memory_limit_bytes"] is None
    assert "size is unknown" in rig.use("job")["reason"]
    assert_kills_on(rig, 0)
    assert stays(job.is_alive, 0.3)


def test_a_cap_in_percent_reaches_a_card_that_the_tenant_is_not_on_once_its_size_is_known(rig):
    rig.simulator.start([SimulatedGpu(memory_mib=8000)] * 2)
    rig.simulator.fail_nvml("nvmlDeviceGetMemoryInfo", NVML_ERROR_UNKNOWN, 1)
    rig.start_agent()
    process = Remote(rig.run("--name job --memory 25%", serve))
    eventually(lambda: rig.use("job"))
    assert (process("total(0)"), process("total(1)")) == (2000, 8000)
    rig.simulator.clear_faults()
    eventually(lambda: process("total(1)") == 2000)
