"""The path of another project's preload library."""

import hashlib
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuwarden.bench.experiment.dialects import DIALECTS, Dialect, fill
from gpuwarden.bench.experiment.spec import Experiment, Peer, Tenant
from gpuwarden.bench.harness.processes import BenchError, UnavailableError, has_loaded
from gpuwarden.bench.harness.site import Site
from gpuwarden.bench.harness.workers import Worker
from gpuwarden.bench.running.paths import Launch, Note, Unmanaged, spelt

PRELOADER = [sys.executable, "-m", "gpuwarden.bench.loads.preloader"]
PROBE_SECONDS = 20


class UnderPeer(Unmanaged):
    def __init__(self, peer: Peer, site: Site) -> None:
        super().__init__(peer.name, site)
        self._library = peer.library or ""
        dialect = DIALECTS.get(peer.dialect or peer.name, Dialect({}))
        self._variables = {**dialect.variables, **peer.variables}
        self._folders = dialect.private_folders
        self._gives_up_with = dialect.gives_up_with
        self._created: list[Path] = []
        self._prefix = [*PRELOADER, self._library, *self._folders, "--"]

    def require(self, experiment: Experiment) -> None:
        super().require(experiment)
        if not self._library:
            raise UnavailableError(f"no library was given; add --peer {self.name}=LIBRARY.so")
        if not Path(self._library).is_file():
            raise UnavailableError(f"there is no file {self._library}; check the library's path")
        if " " in self._library or ":" in self._library:
            raise UnavailableError("a path with a space or colon cannot be preloaded; move it")
        try:
            self.open()
            probe = subprocess.run(
                [*self._prefix, "cat", "/proc/self/maps"],
                env=self.site.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=PROBE_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UnavailableError(f"the library could not be tried: {error}") from None
        finally:
            self.close()
        # The loader only warns of a library that it cannot preload.
        if self._library not in probe.stdout:
            why = probe.stderr.strip().rpartition("\n")[2]
            raise UnavailableError(f"the library does not load: {why}")

    def open(self) -> None:
        for folder in map(Path, self._folders):
            if not folder.exists():
                folder.mkdir()  # Only a mount point, which stays empty.
                self._created.append(folder)

    def launch(self, experiment: Experiment, tenant: Tenant, name: str) -> Launch:
        folder = self.site.scratch / name
        folder.mkdir()
        cores = tenant.limit_on(self.name)
        values = {"cores": cores, "uuid": self.card.uuid, "library": self._library}
        values |= {
            "swap": "true" if tenant.swap else None,
            "card_mib": self.card.total_mib() if tenant.swap else None,
            "swappers": sum(each.swap for each in experiment.tenant) if tenant.swap else None,
        }
        variables = fill(self._variables, values | {"folder": folder})
        digest = hashlib.sha256(Path(self._library).read_bytes()).hexdigest()[:12]
        said = [f"LD_PRELOAD={self._library} (SHA-256 {digest})"]
        said.append(spelt(fill(self._variables, values)))
        said += [f"a private {folder}" for folder in self._folders]
        return Launch("; ".join(filter(None, said)), self._prefix, variables)

    def inspect(self, running: Sequence[tuple[Tenant, Worker]]) -> list[Note]:
        for tenant, worker in running:
            if not has_loaded(worker.process, self._library):
                raise BenchError(f"{tenant.name} ran without {self._library}; see its log")
            if self._gives_up_with and tenant.limit_on(self.name):
                log = worker.log.read_text(errors="replace")
                if self._gives_up_with in log:
                    raise BenchError(f"{self.name} gave up limiting {tenant.name}; see its log")
        return []

    def close(self) -> None:
        while self._created:
            with suppress(OSError):
                self._created.pop().rmdir()
