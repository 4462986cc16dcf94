"""Asks Slurm what part of a card it gave a job. Nothing in the job's environment counts."""

import asyncio
import re
import socket
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from subprocess import DEVNULL, PIPE

from gpuwarden.discovery import slurm_gres
from gpuwarden.discovery.slurm_gres import SlurmSilentError
from gpuwarden.model.validation import Name, StrictModel
from gpuwarden.text import printable

DEADLINE = 10.0
LEAST = Fraction(1, 100)
_ALLOCATION = re.compile(r"(?m)^ +JOB_GRES=.*\n((?: +Nodes=.*\n)*)")
_NODES = re.compile(r"Nodes=(\S+) CPU_IDs=\S* Mem=\d+ GRES=(\S*)")


class SlurmSettings(StrictModel):
    shards: bool = False
    scontrol: Name = "scontrol"


class Scontrol:
    def __init__(self, program: str) -> None:
        self._program = program

    async def part_of_card(self, job_id: str) -> Fraction | None:
        """None for a job with no GPU here. Raises SlurmSilentError."""
        try:
            async with asyncio.timeout(DEADLINE):
                return await self._ask(job_id)
        except TimeoutError:
            raise SlurmSilentError(f"scontrol has not answered in {DEADLINE:g} s") from None

    async def _ask(self, job_id: str) -> Fraction | None:
        allocations = _ALLOCATION.findall(await self._record(job_id))
        # A job's name and comment are printed as they are, so they can imitate an allocation.
        if len(allocations) > 1:
            return LEAST
        names = (await self._show("aliases")).split() or [socket.gethostname().partition(".")[0]]
        for hosts, gres in _NODES.findall("".join(allocations)):
            if name := await self._among(hosts, names):
                sizes = await self._card_sizes(name) if slurm_gres.needs_card_sizes(gres) else ()
                return slurm_gres.part_of_card(gres, sizes)
        raise SlurmSilentError(f"scontrol does not show job {job_id} on {', '.join(names)}")

    async def _record(self, job_id: str) -> str:
        """The id of an array, or of a job with several components, shows all of their jobs."""
        shown = await self._show("job", job_id)
        task = re.search(rf"(?m)^JobId={job_id} ArrayJobId={job_id} ArrayTaskId=(\d+) ", shown)
        if task and re.match(r"JobId=\d+ ArrayJobId=", shown):
            shown = await self._show("job", f"{job_id}_{task[1]}")
        elif shown.startswith(f"JobId={job_id} HetJobId={job_id} "):
            shown = await self._show("job", f"{job_id}+0")
        if not shown.startswith(f"JobId={job_id} "):
            raise SlurmSilentError(f"scontrol does not show job {job_id}")
        return shown

    async def _card_sizes(self, name: str) -> list[int]:
        settings = re.search(r"(?m)^SLURM_CONF += (.+)", await self._show("config"))
        # Without a config of its own, a node has the copy that slurmd fetched.
        files = [Path(settings[1]).with_name("gres.conf")] if settings else []
        text = await asyncio.to_thread(_read_first, [Path("/run/slurm/conf/gres.conf"), *files])
        lines = [
            line
            for line in slurm_gres.shard_lines(text)
            if await self._among(line.get("nodename", name), [name])
        ]
        return slurm_gres.card_sizes(await self._show("node", name), lines)

    async def _among(self, hosts: str, names: list[str]) -> str | None:
        listed = (
            (await self._show("hostnames", hosts)).split() if "[" in hosts else hosts.split(",")
        )
        return next((name for name in names if name in listed), None)

    async def _show(self, *what: str) -> str:
        try:
            child = await asyncio.create_subprocess_exec(
                self._program, "--details", "show", *what, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
            )
        except OSError as error:
            raise SlurmSilentError(f"cannot run {self._program}: {error.strerror}") from None
        try:
            output, errors = await child.communicate()
        finally:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
        if child.returncode:
            cause = (errors or output).decode(errors="replace").strip()[-200:]
            raise SlurmSilentError(f"scontrol failed: {printable(cause)}")
        return output.decode(errors="replace")


def _read_first(files: list[Path]) -> str:
    for file in files:
        try:
            return file.read_text(errors="replace")
        except FileNotFoundError:
            continue
        except OSError as error:
            raise SlurmSilentError(f"cannot read {file}: {error.strerror}") from None
    return ""
