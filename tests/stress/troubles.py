"""Trouble around the agent during a soak. None of it may lift a limit, or pass in silence."""

import random
import resource
import signal
import socket
import time
from collections import Counter
from contextlib import ExitStack, suppress

from gpuwarden.client import tenant_path
from rig import Rig
from stress.checks import Checks
from stress.host import filled
from stress.upsets import Upsets

IDLE_CONNECTIONS = 1500
FEWER_THAN_ARE_OPEN = 24


class Troubles:
    def __init__(
        self, rig: Rig, upsets: Upsets, checks: Checks, rng: random.Random, counts: Counter
    ) -> None:
        self._rig, self._upsets, self._checks = rig, upsets, checks
        self._rng, self._counts = rng, counts

    def fill_disk(self) -> None:
        checks = self._checks
        with filled(self._rig.directory):
            path = f"{tenant_path(checks.tenants[0].name)}/limits"
            status, _ = self._rig.client.exchange("PATCH", path, '{"weight": 7}')
            if status == 200:  # The spool has just given some room back.
                checks.tenants[0].overrides["weight"] = 7
            elif status != 507:
                checks.fail("bad answer", "a change on a full disk", str(status))
            self._counts["changes refused on a full disk"] += status == 507
            self._upsets.kill_pacer()
            checks.shares_in_force()
            checks.limits_kept()
        self._counts["full disks"] += 1

    def take_descriptors(self) -> None:
        pid, checks = self._rig.agent.pid, self._checks
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        checks.upset()
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (FEWER_THAN_ARE_OPEN, limits[1]))
        time.sleep(2.2)  # Past a sweep, a second look at each process, and the lapse of an order.
        checks.shares_in_force()
        # Now even its reserve is of no use. The simulated NVML fails too, so pauses lapse.
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, limits[1]))
        time.sleep(self._rng.uniform(0.3, 2))
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        self._upsets.calm_from_now()
        checks.limits_kept()
        self._counts["times with no descriptors"] += 1

    def flood_api(self) -> None:
        with ExitStack() as stack:
            for _ in range(IDLE_CONNECTIONS):
                idle = stack.enter_context(socket.socket(socket.AF_UNIX))
                idle.setblocking(False)
                with suppress(BlockingIOError):
                    idle.connect(str(self._rig.paths.api_socket))
            self._checks.shares_in_force()
            self._checks.limits_kept()
        self._counts["floods of idle connections"] += 1

    def block_log(self) -> None:
        with self._upsets.log.unread():
            self._rig.client.request("POST", "/v1/reload")  # which is logged
            self._checks.shares_in_force()
            self._checks.limits_kept()
        self._counts["blocked logs"] += 1

    def damage_state(self) -> None:
        """Afterwards the whole file is put back, so that the soak knows every limit again."""
        rig, checks, upsets = self._rig, self._checks, self._upsets
        upsets.mend(everything=True)
        checks.caps_arrive()
        checks.upset()
        rig.stop_agent(signal.SIGKILL)
        whole = {path: path.read_bytes() for path in rig.directory.glob("*s.json")}
        path = self._rng.choice([rig.paths.stored_tenants, *sorted(whole)])
        damaged = whole[path][: self._rng.randrange(len(whole[path]))]
        path.write_bytes(damaged)
        checks.all_progress()  # One that the last agent has just killed may be slow to die.
        checks.watch()
        old = [worker for tenant in checks.tenants for worker in tenant.workers]
        upsets.start_agent()
        checks.upset()
        if not any(path.name in each for each in rig.problems()):
            checks.fail("silence", path.name, "its loss is not reported")
        time.sleep(1.5)
        checks.shares_in_force(only_gated=True)
        checks.no_cap_lifted()
        for worker in (worker for worker in old if not worker.is_alive()):
            checks.fail("wrong kill", f"pid {worker.pid}", f"after the loss of {path.name}")
        rig.client.request("POST", "/v1/acknowledge")
        [kept] = rig.directory.glob(f"{path.name}.acknowledged-*")
        if kept.read_bytes() != damaged:
            checks.fail("limit lost", path.name, "it was not kept as it was")
        kept.unlink()
        rig.stop_agent()
        for each, content in whole.items():
            each.write_bytes(content)
        upsets.start_agent()
        checks.limits_kept()
        self._counts["damaged state files"] += 1
