"""A cluster of one node, with Debian's Slurm, in a booted sandbox."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from install.booted import Booted
from waiting import eventually

SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/cgroup
StateSaveLocation=/run/slurm-state
SlurmdSpoolDir=/run/slurm-spool
SchedulerParameters=batch_sched_delay=0
NodeName={host} NodeAddr=127.0.0.1 CPUs=1 {gres}
PartitionName=all Nodes=ALL Default=YES OverSubscribe=FORCE:16
"""
SHARING = "GresTypes=gpu,shard\nSelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\n"
# There is no D-Bus by which to ask systemd for a scope.
CGROUPS = "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\n"
ONLY_V2 = "/usr/local/lib/only-v2.so"


def start_slurm(node: Booted, shards: Sequence[int] = ()) -> None:
    """`shards` has a count for each card."""
    node.run("busybox", "ip", "link", "set", "lo", "up")
    # Slurm resolves no address on a machine that has only 127.0.0.1.
    node.run("busybox", "ip", "address", "add", "127.0.0.2/8", "dev", "lo")
    host = node.run("hostname", "--short").stdout.strip()
    gres = f"Gres=gpu:sim:{len(shards)},shard:{sum(shards)}\n{SHARING}" if shards else ""
    node.write("/etc/slurm/slurm.conf", SETTINGS.format(host=host, gres=gres))
    lines = [f"Name=gpu Type=sim File=/dev/nvidia{n}\n" for n in range(len(shards))]
    for n, count in enumerate(shards):
        node.run("cp", "--archive", "/dev/null", f"/dev/nvidia{n}")  # Slurm wants a device file.
        lines.append(f"Name=shard Count={count} File=/dev/nvidia{n}\n")
    node.write("/etc/slurm/gres.conf", "".join(lines))
    node.write("/etc/slurm/cgroup.conf", CGROUPS)
    for daemon in ("slurmctld", "slurmd", "slurmstepd"):  # As the packages' scripts would.
        node.path(f"/usr/sbin/{daemon}").symlink_to(f"{daemon}-wlm")
    source = Path(__file__).with_name("only_v2.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", node.path(ONLY_V2)], check=True)
    node.run("mkdir", "/run/slurm-state", "/run/slurm-spool")
    node.start_unit("slurmctld", "slurmctld", "-D")
    node.start_unit("slurmd", "slurmd", "-D", properties=["Delegate=yes"], LD_PRELOAD=ONLY_V2)
    eventually(
        lambda: node.run("sinfo", "--noheader", "--format=%T", check=False).stdout == "idle\n",
        30,
        explain=lambda: node.journal("slurmd") + node.journal("slurmctld"),
    )
