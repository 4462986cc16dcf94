"""The forms of scontrol's output are those of 22.05 as run, and of later releases' source."""

import asyncio
from fractions import Fraction
from pathlib import Path

import pytest

from gpuwarden.config import Config
from gpuwarden.discovery import slurm_shards
from gpuwarden.discovery.layouts import places
from gpuwarden.discovery.slurm_gres import (
    SlurmSilentError,
    card_sizes,
    limits_of,
    part_of_card,
    shard_lines,
)
from gpuwarden.discovery.slurm_shards import LEAST, Scontrol
from gpuwarden.discovery.tenant_cgroup import tenant_cgroup
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.precedence import resolve
from gpuwarden.model.tenant import Container, Tenant

SHARDS = {"slurm": {"shards": True}}
JOB = "/system.slice/slurmstepd.scope/job_7"
NODE = "NodeName=n2\n   Gres=gpu:a100:2(S:0),gpu:l4:1(S:1),shard:a100:10(S:0),shard:l4:4(S:1)\n"
# It stands for scontrol: `--details show job 7` prints the file "job 7".
SCONTROL = '#!/bin/sh\nshift 2\nexec cat "$(dirname "$0")/$*"\n'


def record(head: str, *nodes: tuple[str, str]) -> str:
    lines = (f"     Nodes={hosts} CPU_IDs=0-1 Mem=64 GRES={gres}\n" for hosts, gres in nodes)
    return f"{head} JobName=x\n   JOB_GRES=shard:2\n{''.join(lines)}   MinCPUsNode=1\n\n"


def ask(folder: Path, answers: dict[str, str], program: str = SCONTROL) -> Fraction | None:
    for name, text in ({"aliases": "n2\n", "scontrol": program} | answers).items():
        (folder / name).write_text(text)
    (folder / "scontrol").chmod(0o755)
    return asyncio.run(Scontrol(str(folder / "scontrol")).part_of_card("7"))


@pytest.mark.parametrize(
    ("gres", "part"),
    [
        ("shard:2(IDX:0)", "1/2"),
        ("shard:a100:2(IDX:1)", "1/4"),
        ("shard:2(0/4,2/8)", "1/4"),
        ("nic:1(IDX:0),shard:a100:3(1/4,2/4)", "1/2"),
        ("shard:(null):4(4/4,0/8)", "1"),
        ("gpu:a100:2(IDX:0-1)", "1"),
        ("", None),
        ("nic:1(IDX:0)", None),
    ],
)
def test_a_jobs_part_of_a_card(gres, part):
    assert part_of_card(gres, [4, 8]) == (part and Fraction(part))


@pytest.mark.parametrize("gres", ["shard:2(IDX:2)", "shard(CNT:2)", "shard:2((null))"])
def test_shards_of_no_known_card_are_unknown(gres):
    with pytest.raises(SlurmSilentError, match="names no card"):
        part_of_card(gres, [4, 8])


def test_the_shards_of_each_card():
    def sizes(conf: str) -> list[int]:
        return card_sizes(NODE, list(shard_lines(conf)))

    assert sizes("Name=shard Count=14") == [4, 5, 5]
    own = "name=shard count=4 file=/dev/nvidia10 # Count=1\n"
    assert sizes(f"{own}Name=shard Count=10 File=/dev/nvidia[2-3]") == [5, 5, 4]
    with pytest.raises(SlurmSilentError, match="14 shards over its 3 GPUs"):
        sizes(own)


@pytest.mark.parametrize("shards", range(2, 101))
def test_the_jobs_of_a_full_card_fit_it(shards):
    limits = limits_of(Fraction(1, shards))
    assert 100 - shards < limits.cores * shards <= 100
    assert 99 <= limits.memory.amount * shards <= 100


def test_only_this_nodes_line_counts(tmp_path):
    job = record("JobId=7", ("n1", "gpu:1(IDX:0)"), ("n[2-3]", "shard:1(1/8)"))
    assert ask(tmp_path, {"job 7": job, "hostnames n[2-3]": "n2\nn3\n"}) == Fraction(1, 8)


@pytest.mark.parametrize(
    ("head", "own"), [("ArrayJobId=7 ArrayTaskId=2", "7_2"), ("HetJobId=7 HetJobOffset=0", "7+0")]
)
def test_other_jobs_under_the_same_id_do_not_count(tmp_path, head, own):
    job = record(f"JobId=7 {head}", ("n2", "shard:1(1/8)"))
    answers = {"job 7": job + record("JobId=8", ("n2", "gpu:1(IDX:0)")), f"job {own}": job}
    assert ask(tmp_path, answers) == Fraction(1, 8)


def test_a_name_that_imitates_an_allocation_gains_nothing(tmp_path):
    name = record("JobId=7", ("n2", "gpu:1(IDX:0)"))
    assert ask(tmp_path, {"job 7": name + record("JobId=8", ("n2", ""))}) == LEAST


def test_an_scontrol_that_fails_or_hangs(tmp_path, monkeypatch):
    with pytest.raises(SlurmSilentError, match=r"scontrol failed: .*No such file"):
        ask(tmp_path, {})
    monkeypatch.setattr(slurm_shards, "DEADLINE", 0.1)
    with pytest.raises(SlurmSilentError, match="has not answered"):
        ask(tmp_path, {}, "#!/bin/sh\nexec sleep 60\n")


@pytest.mark.parametrize("settings", [SHARDS, {"users": {}}, {"user": [{"name": "ada"}]}, {}])
@pytest.mark.parametrize(
    ("job", "step"),
    [
        ("/slurm/uid_1000/job_7", "step_0/task_0"),
        ("/slurm_n2/uid_1000/job_7", "step_batch"),
        (JOB, "step_0/user/task_0"),
        ("/system.slice/n2_slurmstepd.scope/job_7", "step_batch/user/task_0"),
        ("/system.slice/slurmstepd.scope/s5K1KKYAYG5D00", "step_0/user/task_0"),
    ],
)
def test_a_job_is_one_tenant_in_every_layout(settings, job, step):
    rulebook, path = Config(**settings).operator_limits().rulebook, f"{job}/{step}"
    place = next(places(path, Path("/nowhere")), None)
    found, _ = tenant_cgroup([path, "/"], place, rulebook, "/".__eq__)
    assert found == (job if settings else path)


def limits(part, *, settings=SHARDS, **fields):
    shards = None if part == "unread" else limits_of(part)
    tenant = Tenant(id="t", name="job_7", cgroup=JOB, shards=shards, **fields)
    operator = Config(default={"cores": 10, "memory": "1Gi"}, **settings).operator_limits()
    found = resolve(operator.layers(tenant, None), EffectiveGpuSettings({}))
    return found.entitlement.share, found.memory_cap(8 << 30) >> 30, found.on_overrun == "warn"


def test_where_shards_stand_among_the_sources():
    half = Fraction(1, 2)
    assert limits(half) == (0.5, 4, False)
    assert limits(Fraction(1)) == (None, 8, False)
    assert limits(None) == limits(half, settings={}) == (0.1, 1, False)
    assert limits("unread") == (0.1, 1, True)
    labelled = Container(runtime="podman", id="c", name="c", limits={"cores": 90, "memory": "7Gi"})
    assert limits(half, container=labelled) == (0.5, 4, False)
    rule = {"tenant": [{"slurm_job": "7", "cores": 70}]}
    assert limits(half, settings=SHARDS | rule) == (0.7, 4, False)
