"""Goes back to the released agent under running jobs, and then forward again."""

import subprocess
import sys

from gpuwarden.client import tenant_path
from memory.remote import REFUSED, Remote, serve
from programs import busy
from rig import Rig
from stress.upgrade import build_release
from waiting import eventually, stays

CONFIG = """
[users]
memory = "50%"
[default]
idle_after = "1h"
[[tenant]]
cgroup = "{cgroup}"
memory = "4Gi"
memory_request = "1Gi"
"""


def main() -> None:
    package = build_release()
    with Rig() as rig:
        config, cgroup = rig.directory / "config.toml", rig.cgroup("service")
        released = rig.environment | {"PYTHONPATH": str(package.parent)}
        agent = [sys.executable, "-m", "gpuwarden", "agent", "--simulate", "--config", config]
        rig.start_agent(config=CONFIG.format(cgroup=cgroup), afresh=True)
        worker = rig.run("--name worker --cores 50", busy)
        rig.set("worker", cores=30)
        service = Remote(rig.spawn(serve, cgroup=cgroup, **rig.shim()))
        draining = Remote(rig.run("--name draining --memory 8Gi", serve))
        parked = Remote(rig.run("--name parked --memory 8Gi --swap", serve))
        frozen = Remote(rig.run("--name frozen --memory 8Gi", serve))
        jobs = service, draining, parked, frozen
        assert all(job("take(3000)") is True for job in jobs)
        rig.set("draining", memory="1Gi", drain=True)
        for name in ("parked", "frozen"):
            rig.client.request("POST", f"{tenant_path(name)}/suspend")
        rig.stop_agent()
        refused = subprocess.run(agent, env=released, capture_output=True, text=True, timeout=30)
        assert refused.returncode and "unknown key" in refused.stderr, refused.stderr

        done = rig.cli("rollback", "--config", config)
        print(done.stdout + done.stderr)
        assert done.returncode == 0
        with (rig.directory / "agent.log").open("a") as log:
            rig.agent = subprocess.Popen(agent, env=released, stderr=log, start_new_session=True)
        rig.adopt(rig.agent)
        rig.await_agent()
        assert (rig.directory / "shim-v1.sock").exists()
        caps = {"draining": "1Gi", "parked": "8Gi", "frozen": "8Gi", "service": "4Gi"}
        assert {name: rig.tenant(name)["limits"]["memory"] for name in caps} == caps
        assert rig.tenant("worker")["limits"]["cores"] == 30
        assert parked("take(100)") is frozen("take(100)") is True
        assert service("take(3000)") == REFUSED
        # With no agent to tell it its cap, a new process with today's shim passes it.
        late = Remote(rig.spawn(serve, cgroup=cgroup, **rig.shim()))
        assert late("take(3000)") is True
        eventually(lambda: len(rig.events("memory_warning")) >= 2)
        assert stays(lambda: all(each.job.is_alive() for each in (*jobs, late)), 4)
        print(f"a share of 30 gets {rig.shares(worker.pid, seconds=4)[0]:.1f}")
        rig.settles({worker.pid: 30}, within=5)

        rig.stop_agent()
        rig.start_agent(config=config.with_suffix(".toml.backup-1").read_text(), afresh=True)
        assert {name: rig.tenant(name)["limits"]["memory"] for name in caps} == caps
        assert not rig.problems() and parked("take(100)") is True
    print("What was running ran on, with its limits (simulated GPU).")


if __name__ == "__main__":
    main()
