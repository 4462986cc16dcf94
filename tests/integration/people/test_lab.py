"""People on one server, by SSH, Slurm, JupyterHub and rootless Podman. The tests share one boot."""

import json
import re
import time
from contextlib import closing

import pytest

from checkout import CHECKOUT
from gpuwarden.install import layout
from manual import examples
from people.lab import CARD, CARD_MIB, PEOPLE, Lab
from waiting import eventually

GUIDE = "docs/guide/people.md"
NOT_RUN = {
    "sudo python3 -m venv": "pip needs an index, and the sandbox has no network",
    "sudo ln -s": "it links what pip installs",
}
SHARDS = "[slurm]\nshards = true\n"
HOLD = "from gpuwarden.load.cuda import Cuda; cuda = Cuda(); cuda.use_device(0)\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Lab()) as lab:
        lab.open("[users]\n", tmp_path_factory.mktemp("lab"))
        lab.notebook("ada")  # It starts meanwhile.
        yield lab


@pytest.fixture
def lab(server):
    yield server
    server.end_jobs()


def first_line(lab, user: str, file: str) -> dict:
    path = lab.path(f"/run/{user}/{file}")
    eventually(lambda: path.exists() and "\n" in path.read_text(), 10, explain=lab.complaints)
    return json.loads(path.read_text().splitlines()[0])


def shares(lab, *groups: list[str], seconds=4.0) -> list[float]:
    """Of a card, by the work that the programs which write those files have completed."""

    def last(file: str) -> dict:
        lines = lab.path(file).read_text().split("\n")[:-1] if lab.path(file).exists() else []
        return json.loads(lines[-1]) if lines else {}

    files = [file for group in groups for file in group]
    eventually(lambda: all(last(file).get("done_ms") for file in files), 30, explain=lab.complaints)
    time.sleep(2)
    start, before = time.monotonic(), {file: last(file)["done_ms"] for file in files}
    time.sleep(seconds)
    done = {file: last(file)["done_ms"] - before[file] for file in files}
    elapsed = time.monotonic() - start
    measured = [sum(done[file] for file in group) / 1000 / elapsed for group in groups]
    print("shares:", measured)
    return measured


def test_shards_are_a_jobs_share_and_cap_whatever_the_job_says(lab):
    lab.configure(f'{SHARDS}[default]\nmemory = "100Mi"\n')
    # Only the last card has eight, so the second job gets five of those.
    steps = "export SLURM_SHARDS_ON_NODE=4; srun tenant allocate 1200 work 4"
    half = lab.sbatch("ada", steps, "--gres=shard:2")
    assert first_line(lab, "ada", half) == {"granted": False, "total_mib": CARD_MIB // 2}
    jobs = {
        lab.sbatch("bob", "tenant allocate 1", "--gres=shard:5"): CARD_MIB * 5 // 8,
        lab.sbatch("bob", "tenant allocate 1", "--gres=gpu:1"): CARD_MIB,
        lab.sbatch("bob", "tenant allocate 1"): 100,
    }
    assert {job: first_line(lab, "bob", job)["total_mib"] for job in jobs} == jobs
    assert shares(lab, [f"/run/ada/{half}"], seconds=3) == [pytest.approx(0.5, abs=0.03)]
    tenant = lab.tenant(half)
    assert tenant["cgroup"].endswith(f"/{half}")
    assert tenant["limits"]["sources"]["cores"] == "slurm"


def test_a_job_cannot_lift_its_shards(lab):
    lab.configure(f"[users]\n{SHARDS}")
    name = "x\n   JOB_GRES=gpu:1\n     Nodes=x CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:0)\n"
    named = lab.sbatch("bob", "tenant allocate 1", "--gres=shard:1", f"--job-name={name}")
    assert first_line(lab, "bob", named)["total_mib"] == CARD_MIB // 100

    lifts = "gpuwarden run --memory 1800Mi -- tenant allocate 1 work 1"
    job = lab.sbatch("ada", lifts, "--gres=shard:5")
    assert first_line(lab, "ada", job)["total_mib"] == CARD_MIB * 5 // 8
    before = lab.tenant(job)["limits"]
    for flag in ("--cores=90", "--memory=1800Mi", "--policy=off"):
        asked = lab.ssh("ada", f"gpuwarden set {job} {flag}")
        assert "an operator" in asked.communicate(timeout=30)[1]
    lab.output(lab.ssh("ada", f"gpuwarden set {job} --reset"))
    assert lab.tenant(job)["limits"] == before


def test_each_task_of_an_array_has_its_own_shards(lab):
    lab.configure(SHARDS)
    array = lab.sbatch("bob", "tenant allocate 1; sleep 60", "--gres=shard:4", "--array=1-2")
    for job in (array, f"job_{int(array.removeprefix('job_')) + 1}"):
        assert first_line(lab, "bob", job)["total_mib"] in (CARD_MIB, CARD_MIB // 2)


def test_nothing_is_killed_until_slurm_answers_and_health_says_so(lab):
    lab.configure(f'{SHARDS}scontrol = "/run/scontrol"\n[default]\nmemory = "100Mi"\n')
    job = lab.sbatch("ada", "GPUWARDEN_SHIM=off tenant allocate 200 work 1", "--gres=shard:4")
    eventually(lambda: f"the shards of '{job}' are not enforced" in str(lab.problems()), 30)
    assert lab.tenant(job)["limits"]["on_overrun"] == "warn"
    lab.path("/run/scontrol").symlink_to("/usr/bin/scontrol")
    eventually(lambda: lab.tenant(job)["limits"]["sources"]["memory"] == "slurm", 30)
    assert "shards" not in str(lab.problems())
    assert lab.run("squeue", "--noheader", "--format=%T").stdout == "RUNNING\n"


def test_five_jobs_by_three_routes_get_no_more_than_one(lab):
    lab.configure("[users]\nweight = 1\n")
    work = "tenant work 20 > "  # Enough is queued that a busy host leaves no gaps.
    ada = [f"/run/ada/work-{number}" for number in range(5)]
    lab.ssh("ada", work + ada[0])
    lab.ssh("ada", work + ada[1])
    lab.sbatch("ada", work + ada[2])
    lab.sbatch("ada", work + ada[3])
    lab.podman("ada", work + ada[4], "--volume=/run/ada:/run/ada")
    lab.ssh("bob", work + "/run/bob/work")

    def is_even() -> bool:
        # A busy host delays each switch, which costs both people alike.
        five, one = shares(lab, ada, ["/run/bob/work"])
        return five + one > 0.9 and five / (five + one) == pytest.approx(0.5, abs=0.03)

    eventually(is_even, 20)


def test_a_memory_budget_holds_across_routes_and_notebooks_count_as_their_persons(lab):
    lab.configure('[users]\nmemory = "400Mi"\n')
    hold = "tenant allocate 80 work 1 > "
    lab.ssh("ada", hold + "/run/ada/by-ssh")
    lab.sbatch("ada", hold + "/run/ada/by-slurm")
    lab.podman("ada", hold + "/run/ada/by-podman", "--volume=/run/ada:/run/ada")
    for route in ("ssh", "slurm", "podman"):
        assert first_line(lab, "ada", f"by-{route}")["granted"]
    notebook = lab.notebook("ada")
    assert notebook.run(f"{HOLD}cuda.allocate(80 << 20); print('held')") == "held\n"
    assert "OUT_OF_MEMORY" in notebook.run("cuda.allocate(80 << 20)")
    assert not json.loads(lab.output(lab.ssh("ada", "tenant allocate 80")))["granted"]
    # Bob's server is in the same cgroup as hers.
    assert lab.notebook("bob").run(f"{HOLD}cuda.allocate(300 << 20); print('held')") == "held\n"

    def in_the_hub() -> list[str]:
        servers = [each for each in lab.tenants() if "jupyterhub" in (each["cgroup"] or "")]
        return sorted(each["owner"]["name"] for each in servers if each["gpus"])

    eventually(lambda: in_the_hub() == sorted(PEOPLE), explain=lab.tenants)


def test_a_job_under_sudo_is_its_persons_and_a_command_under_sudo_is_the_operators(lab):
    lab.configure('[users]\nmemory = "400Mi"\n')
    lab.ssh("bob", f"sudo {CARD} tenant allocate 300 work 1 > /run/bob/by-sudo")
    assert first_line(lab, "bob", "by-sudo") == {"granted": True, "total_mib": 400}
    assert not json.loads(lab.output(lab.ssh("bob", "tenant allocate 200")))["granted"]
    eventually(lambda: sum(bool(each["gpus"]) for each in lab.tenants()) == 1)
    job = next(each for each in lab.tenants() if each["gpus"])
    assert job["owner"]["name"] == "bob"
    lab.output(lab.ssh("bob", f"sudo gpuwarden set {job['name']} --on-overrun=warn"))
    assert lab.tenant(job["name"])["limits"]["on_overrun"] == "warn"


def test_doctor_finds_no_fault_in_what_is_closed_to_a_user(lab):
    lab.configure("[users]\n")
    lab.path(layout.CONFIG).chmod(0o640)  # As `install` writes it.
    findings = json.loads(lab.output(lab.ssh("ada", "gpuwarden doctor --json")))["findings"]
    assert {each["verdict"] for each in findings} == {"ok"}


def test_the_guides_commands_print_what_it_shows(lab):
    (config,) = re.findall(r"(?s)```toml\n(.*?)```", (CHECKOUT / GUIDE).read_text())
    lab.write(str(layout.CONFIG), config)
    for example in examples(GUIDE):
        command = re.sub(r"python \w+\.py", "tenant work 100 > /dev/null", example.command)
        if command.startswith(tuple(NOT_RUN)):
            continue
        if command == "sudo gpuwarden install --host":  # The lab has run it, with --simulate.
            example.check(lab.install_output)
            continue
        login = lab.ssh("bob" if command.startswith("sudo") else "ada", command.removesuffix("&"))
        if command.endswith("doctor"):  # It rightly finds one fault in a sandbox.
            example.check(printed := login.communicate(timeout=60)[0])
            assert re.findall(r"(?m)^fail  (.*?)  ", printed) == ["PID namespace"]
        elif not command.endswith("&"):
            example.check(lab.output(login))
        elif example.shown:
            example.check(login.stderr.readline())
        else:
            eventually(lambda: lab.use("train").get("usage"), 30, explain=lab.complaints)


def test_an_idle_notebook_is_swapped_out_for_a_queued_job(lab):
    lab.configure('[users]\nidle_after = "3s"\non_idle = "swap"\n')
    notebook = lab.notebook("ada")
    fill = (
        f"{HOLD}from memory.swapping import Data; data = Data(cuda); data.add(300); print('full')"
    )
    assert notebook.run(fill) == "full\n"
    # With the 256 MiB that the agent keeps, this fits only once the notebook has left.
    job = f"gpuwarden run --gpus 1 --wait -- tenant allocate {CARD_MIB - 400}"
    queued = lab.ssh("bob", f"CUDA_VISIBLE_DEVICES=0 {job}")  # The notebook's card.
    eventually(
        lambda: queued.poll() is not None,
        20,
        explain=lambda: "".join(map(lab.cli, ("status", "queue", "events"))),
    )
    assert json.loads(lab.output(queued)) == {"granted": True, "total_mib": CARD_MIB}
    swapped, started = lab.events("idle_swap")[0], lab.events("dequeued")[-1]
    assert (swapped["owner"]["name"], started["owner"]["name"]) == ("ada", "bob")
    assert swapped["time"] < started["time"]
    assert notebook.run("print(data.is_intact())") == "True\n"
