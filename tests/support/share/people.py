"""Jobs that belong to people, and count their own work."""

from pathlib import Path

from programs import MS, open_gpu, python_call
from rig import Job, inside
from share.loads import Counter

ANN, BEN = 41001, 41002


def counted(path: str) -> None:
    (cuda, spin), work = open_gpu(), Counter(path)
    print("ready")
    while True:
        for _ in range(4):
            cuda.launch(spin, 4 * MS)
        cuda.synchronize()
        work.nanoseconds.value += 16 * MS


def start(rig, uid: int, number: int, *, shim: bool) -> tuple[Job, Counter]:
    """A job with no limits of its own, in a cgroup of its own."""
    name = f"{uid}-{number}"
    work = Counter(rig.directory / name)
    Path(work.path).chmod(0o666)
    person = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    command = [*inside(rig.cgroup(name)), *person, *python_call(counted, work.path)]
    job = Job(rig.popen(command, **rig.simulator.environment() | (rig.shim() if shim else {})))
    job.line()
    return job, work
