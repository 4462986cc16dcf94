"""Where an agent keeps its sockets and its state."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gpuwarden.errors import BadInputError

SHIM_SOCKET_NAME = "shim-v2.sock"
MOUNT_POINT = "lib"  # An empty folder beside the containers' socket, for Apptainer's use.
LONGEST_SOCKET_PATH = 107


@dataclass(frozen=True)
class Paths:
    runtime: Path = Path("/run/gpuwarden")
    state: Path = Path("/var/lib/gpuwarden")
    default_config: Path | None = Path("/etc/gpuwarden/config.toml")

    @classmethod
    def under(cls, directory: Path) -> Self:
        """The paths of an agent on the side, which must not pick up the node's own rules."""
        directory = directory.absolute()
        if len(os.fsencode(directory / SHIM_SOCKET_NAME)) > LONGEST_SOCKET_PATH:
            raise BadInputError(
                f"{directory} is too long for a socket; set a shorter GPUWARDEN_DIR"
            )
        return cls(directory, directory, None)

    @classmethod
    def from_environment(cls) -> Self:
        directory = os.environ.get("GPUWARDEN_DIR")
        return cls.under(Path(directory)) if directory else cls()

    def found_config(self) -> Path | None:
        return self.default_config if self.default_config and self.default_config.exists() else None

    @property
    def api_socket(self) -> Path:
        return self.runtime / "api.sock"

    @property
    def handover_note(self) -> Path:
        """Says how the agent hands cards to pods, and why."""
        return self.runtime / "handover"

    @property
    def shim_socket(self) -> Path:
        return self.runtime / SHIM_SOCKET_NAME

    @property
    def for_containers(self) -> Path:
        """Holds the shims' socket and no other file. A folder, so that a new socket shows too."""
        return self.runtime / "containers"

    @property
    def shim_link(self) -> Path:
        return self.for_containers / SHIM_SOCKET_NAME

    def other_shim_sockets(self) -> list[Path]:
        """Those of agents with another contract."""
        folders = self.runtime, self.for_containers
        found = (path for folder in folders for path in folder.glob("shim-v*.sock"))
        return [path for path in found if path.name != SHIM_SOCKET_NAME]

    @property
    def lock(self) -> Path:
        return self.runtime / "agent.lock"

    @property
    def journal(self) -> Path:
        return self.runtime / "stops.journal"

    @property
    def simulator(self) -> Path:
        return self.runtime / "sim"

    @property
    def spool(self) -> Path:
        return self.state / "spool"

    @property
    def stored_tenants(self) -> Path:
        return self.state / "tenants.json"

    @property
    def stored_events(self) -> Path:
        return self.state / "events.jsonl"

    @property
    def stored_pods(self) -> Path:
        return self.state / "pods.json"

    @property
    def stored_refusals(self) -> Path:
        return self.state / "refusals.json"

    @property
    def stored_claims(self) -> Path:
        return self.state / "claims.json"

    @property
    def for_pods(self) -> Path:
        """Copies of the shim. The kubelet mounts a pod's again at each restart, so they stay."""
        return self.state / "shims"

    @property
    def preload_lists(self) -> Path:
        """One for each of the pods' containers."""
        return self.state / "preloads"

    @property
    def stored_queue(self) -> Path:
        return self.state / "queue.json"

    @property
    def stored_usage(self) -> Path:
        return self.state / "usage.sqlite"

    @property
    def stored_gpus(self) -> Path:
        return self.state / "gpus.json"
