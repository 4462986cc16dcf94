"""`run --gpus`, `--wait` and `queue`, as three people on four simulated cards."""

import json
import signal

import pytest

from callers import asks_twice
from gpuwarden.sim import SimulatedGpu
from needs import need_program, need_root
from programs import MIB, allocator, python_call
from queued_jobs import submits, works
from rig import GPUWARDEN, Job, Rig, inside
from waiting import eventually

ANN, BOB, CAT, HALF = 61001, 61002, 61003, 61004
CARD_MIB = 16384
NODE = {
    "gpus": [SimulatedGpu(memory_mib=CARD_MIB)] * 4,
    "config": f"""
        [node]
        swap_space = "32Gi"
        [users]
        max_gpus = 4
        [[user]]
        name = "uid {HALF}"
        cores = 50
        memory = "50%"
        max_gpus = 1
    """,
}
HOLD = ["sh", "-c", 'echo "$CUDA_VISIBLE_DEVICES"; read line']


@pytest.fixture(scope="module")
def shared():
    need_root()
    need_program("setpriv")
    with Rig() as rig:
        rig.start_agent(**NODE)
        yield rig


@pytest.fixture
def lab(shared):
    yield shared
    eventually(
        lambda: not waiting(shared) and not any(g["booked"]["tenants"] for g in shared.gpus())
    )


def become(uid):
    person = ["setpriv", f"--reuid={uid}", "--regid=0", "--clear-groups"]
    # To read a Python that is in root's home.
    person += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return person


def run_as(uid, flags, command):
    return [*become(uid), *GPUWARDEN, "run", *flags.split(), "--", *command]


def start(rig, uid, flags, command=HOLD, **variables):
    return rig.popen(run_as(uid, flags, command), **variables)


def cards_of(process):
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return line.strip()


def end(*processes):
    for process in processes:
        process.communicate("\n", timeout=10)


def refusal(rig, uid, flags, **variables):
    process = start(rig, uid, flags, **variables)
    output, errors = process.communicate(timeout=10)
    assert (process.returncode, output) == (1, "")
    return errors


def waiting(rig):
    return rig.client.request("GET", "/v1/queue")["jobs"]


def test_thirty_jobs_of_three_people_all_run_through_a_kill_of_the_agent(lab):
    gate = start(lab, ANN, "--gpus 4")
    assert cards_of(gate) == "0,1,2,3"
    sizes = [(1, 25), (2, 50), (1, 100), (1, 50), (3, 100), (1, 75), (2, 25), (1, 50)]
    sizes += [(1, 25)] * 2
    commands = []
    for number, (count, percent) in enumerate(sizes):
        flags = f"--wait --gpus {count}" + f" --memory {percent}%" * (percent < 100)
        command = python_call(works, number, count, CARD_MIB * percent // 100 - 1024)
        commands.append(["run", *flags.split(), "--", *command])
    people = [lab.popen([*become(uid), *python_call(submits, commands)]) for uid in (ANN, BOB, CAT)]
    eventually(lambda: len(waiting(lab)) == 30, 60)
    queued = {job["pid"]: job for job in waiting(lab)}
    end(gate)
    eventually(lambda: len(waiting(lab)) <= 22, 60)
    lab.stop_agent(signal.SIGKILL)
    lab.start_agent(**NODE)
    kept = waiting(lab)
    assert len(kept) >= 10
    for job in kept:
        assert job["id"] == queued[job["pid"]]["id"]
        assert job["waited_seconds"] > queued[job["pid"]]["waited_seconds"]

    held = []
    for process in people:
        output, errors = process.communicate(timeout=90)
        assert process.returncode == 0, errors
        reports = sorted(json.loads(line) for line in output.splitlines() if line.startswith("["))
        assert [report[0] for report in reports] == list(range(10))  # So each was started once.
        for (_, pid, named, began, ended), (count, percent) in zip(reports, sizes, strict=True):
            cards = list(map(int, named.split(",")))
            assert len(cards) == count
            assert cards == [n for n in range(4) if lab.simulator.busy_seconds(n, pid)]
            held += [(card, began, ended, percent) for card in cards]
    loads = [
        sum(part for on, began, ended, part in held if on == card and began <= now < ended)
        for card, now, _, _ in held
    ]
    assert max(loads) == 100
    assert {card for card, *_ in held} == {0, 1, 2, 3}
    assert not lab.events("overbooked")
    left = {event["pid"]: event for event in lab.events("dequeued")}
    assert all(left[job["pid"]]["waited_seconds"] > 0 for job in kept[-5:])


def test_a_job_leaves_by_cancel_or_ctrl_c_and_holds_nothing_while_stopped(lab):
    first = start(lab, ANN, "--gpus 1 --name held", CUDA_VISIBLE_DEVICES="2")
    assert cards_of(first) == "2"
    assert "with --wait" in refusal(lab, BOB, "--gpus 1 --cores 5", CUDA_VISIBLE_DEVICES="2")
    jobs = []
    for name in ("stopped", "next", "cancelled", "interrupted"):
        jobs.append(start(lab, BOB, f"--wait --name {name}", CUDA_VISIBLE_DEVICES="2"))
        line = jobs[-1].stderr.readline()
        assert f"number {len(jobs)} in the queue; it waits for 1 whole GPU" in line
    stopped, following, cancelled, interrupted = jobs
    stopped.send_signal(signal.SIGSTOP)
    assert f"uid {BOB}" in lab.cli("queue").stdout
    assert lab.cli("queue", "cancel", "cancelled").returncode == 0
    interrupted.send_signal(signal.SIGINT)
    assert interrupted.wait(10) == -signal.SIGINT
    assert "was cancelled by root" in cancelled.communicate(timeout=10)[1]
    assert "SIGTERM" in lab.cli("queue", "cancel", "held").stdout
    assert first.wait(10) == 128 + signal.SIGTERM
    assert cards_of(following) == "2"
    stopped.send_signal(signal.SIGCONT)
    end(following)
    assert cards_of(stopped) == "2"
    end(stopped)
    left = [event for event in lab.events("dequeued") if event["pid"] in {j.pid for j in jobs}]
    assert [event["owner"]["uid"] for event in left if event["waited_seconds"]] == [BOB] * 4


def test_a_budget_bounds_what_is_asked_and_what_is_booked(lab):
    assert "over your budget of 50" in refusal(lab, HALF, "--cores 60")
    assert "max_gpus is 1" in refusal(lab, HALF, "--wait --gpus 2")
    assert "could ever" in refusal(lab, ANN, "--wait --memory 20Gi")
    runs = [start(lab, HALF, "--cores 40", CUDA_VISIBLE_DEVICES="0") for _ in range(3)]
    assert [cards_of(each) for each in runs] == ["0"] * 3
    assert lab.gpus()[0]["booked"]["cores"] == 50
    assert "budget" in refusal(lab, HALF, "--gpus 1")
    end(*runs)
    half = start(lab, HALF, "--gpus 1")
    card = int(cards_of(half))
    free = lab.gpus()[card]["free"]
    assert (free["cores"], free["memory_bytes"]) == (50, CARD_MIB * MIB // 2)
    end(half)


def test_a_nested_run_stays_in_the_tenant_around_it(lab):
    inner = [*GPUWARDEN, "run", "--gpus", "4", "--", *HOLD]
    outer = start(lab, ANN, "--gpus 1 --name outer", inner, CUDA_VISIBLE_DEVICES="3")
    assert cards_of(outer) == "3"
    assert "as part of tenant 'outer'" in outer.stderr.readline()
    assert [gpu["booked"]["tenants"] for gpu in lab.gpus()] == [0, 0, 0, 1]
    end(outer)


def test_a_request_whose_answer_was_lost_is_not_booked_twice(lab):
    job = Job(lab.popen(python_call(asks_twice, str(lab.paths.api_socket))))
    assert job.line() == job.line()


def test_memory_with_swap_is_taken_until_it_has_left_the_card(lab):
    notebook = lab.run("--swap --name notebook", allocator, CUDA_VISIBLE_DEVICES="1")
    notebook.line()
    notebook.say("1200")
    notebook.line()
    eventually(lambda: lab.use("notebook", 1).get("memory_bytes", 0) > 1200 * MIB)
    swapper = start(lab, BOB, "--gpus 1 --memory 15Gi --swap", CUDA_VISIBLE_DEVICES="1")
    assert cards_of(swapper) == "1"
    end(swapper)
    job = start(lab, BOB, "--wait --memory 15Gi", CUDA_VISIBLE_DEVICES="1")
    assert "waits for 1 GPU(s) with 15360 MiB free" in job.stderr.readline()
    assert lab.cli("suspend", "notebook").returncode == 0
    assert cards_of(job) == "1"
    end(job)
    whole = start(lab, BOB, "--gpus 1", CUDA_VISIBLE_DEVICES="1")
    assert cards_of(whole) == "1"
    end(whole)
    assert lab.cli("resume", "notebook").returncode == 0
    notebook.process.communicate()


def test_a_damaged_queue_is_kept_aside_and_its_jobs_queue_again(lab):
    first = start(lab, ANN, "--gpus 4")
    cards_of(first)
    job = start(lab, BOB, "--wait")
    assert "number 1" in job.stderr.readline()
    lab.stop_agent(signal.SIGKILL)
    lab.paths.stored_queue.write_text("{")
    lab.start_agent(**NODE)
    assert any("queue.json" in problem for problem in lab.problems())
    eventually(lambda: waiting(lab))
    end(first)
    cards_of(job)
    end(job)


def test_a_run_under_an_operators_rule_cannot_leave_it(rig):
    need_root()
    cgroup = rig.cgroup("ruled")
    rig.start_agent(config=f'[users]\n[[tenant]]\ncgroup = "{cgroup}"\ncores = 20\n')
    job = rig.popen([*inside(cgroup), *run_as(ANN, "--cores 90", ["cat", "/proc/self/cgroup"])])
    output, errors = job.communicate(timeout=10)
    assert "as part of tenant 'ruled'" in errors
    assert f"0::{cgroup}\n" in output
    assert not rig.events("run_started")


def test_names_are_each_owners_own(lab):
    jobs = [start(lab, uid, "--gpus 1 --name train") for uid in (ANN, BOB)]
    assert len(set(map(cards_of, jobs))) == 2
    assert "already called 'train'" in refusal(lab, ANN, "--wait --name train")
    end(*jobs)
