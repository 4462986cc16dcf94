"""Which container a cgroup path belongs to, under each runtime and cgroup driver."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwarden.model.tenant import Runtime

CONTAINERD_TASKS = "containerd/io.containerd.runtime.v2.task"
KUBERNETES_NAMESPACE = "k8s.io"
_ID = r"(?P<id>[0-9a-f]{64})"
# By the last part of the path. The systemd driver adds `.scope`; without systemd, its
# `slice:prefix:id` is taken as a plain name.
_NAMED: tuple[tuple[Runtime, re.Pattern[str]], ...] = (
    ("docker", re.compile(rf"(.*:)?docker[-:]{_ID}(\.scope)?")),
    ("podman", re.compile(rf"libpod-(payload-)?{_ID}(\.scope)?")),
    ("containerd", re.compile(rf"(.*:)?cri-containerd[-:]{_ID}(\.scope)?")),
    ("cri-o", re.compile(rf"crio-{_ID}(\.scope)?")),
)
_ANY_ID = re.compile(rf"(.*[-:])?{_ID}(\.scope)?")
_CONTAINERD_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,75}")
# The systemd driver writes a UID's dashes as underscores. A static pod's has none.
_POD = re.compile(r"kubepods.*?[-/]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})[./]")
_USER = re.compile(r"/user\.slice/user-(\d{1,10})\.slice/")


@dataclass(frozen=True)
class Place:
    cgroup: str
    id: str
    runtime: Runtime | None  # None in a layout that we do not know
    namespace: str = ""  # containerd's
    user: int | None = None  # of a rootless runtime

    @property
    def has_unique_id(self) -> bool:
        """As against a name that the user chose, and that a later container may have too."""
        return re.fullmatch(_ID, self.id) is not None

    @property
    def pod_uid(self) -> str | None:
        match = None if self.user else _POD.search(self.cgroup)
        return match[1].replace("_", "-") if match else None

    def made_by(self, user: int | None) -> "Place":
        """Only Docker and Podman are asked for each user. Root's runtimes did not make this one."""
        is_asked = not user or self.runtime in ("docker", "podman")
        return replace(self, user=user, runtime=self.runtime if is_asked else None)


def user_of_slice(cgroup: str) -> int | None:
    return int(match[1]) if (match := _USER.match(cgroup)) else None


def places(path: str, run: Path) -> Iterator[Place]:
    """Outermost first, since a container can give any name to a cgroup within its own."""
    parts = path.split("/")
    for depth in range(2, len(parts) + 1):
        if place := _place("/".join(parts[:depth]), run):
            user = user_of_slice(place.cgroup)
            yield place if user is None else place.made_by(user)


def _containerd_namespace(container_id: str, run: Path) -> str | None:
    return next(
        (task.parent.name for task in run.glob(f"{CONTAINERD_TASKS}/*/{container_id}")), None
    )


def _place(cgroup: str, run: Path) -> Place | None:
    *_, parent, name = cgroup.split("/")
    for runtime, pattern in _NAMED:
        if match := pattern.fullmatch(name):
            namespace = KUBERNETES_NAMESPACE if runtime == "containerd" else ""
            return Place(cgroup, match["id"], runtime, namespace)
    if (match := _ANY_ID.fullmatch(name)) and "conmon" not in name:
        # Under a parent that the user chose, only the runtime's own state says whose it is.
        found = _containerd_namespace(match["id"], run)
        if (
            parent == "docker"
            or found == "moby"
            or (run / "docker/containerd" / match["id"]).exists()
        ):
            return Place(cgroup, match["id"], "docker")
        if found or "kubepods" in cgroup:
            return Place(cgroup, match["id"], "containerd", found or KUBERNETES_NAMESPACE)
        return Place(cgroup, match["id"], None)
    plausible = all(map(_CONTAINERD_NAME.fullmatch, (parent, name)))
    # Asked again and again for every process, and a Path costs more than the system call.
    if plausible and os.access(f"{run}/{CONTAINERD_TASKS}/{parent}/{name}", os.F_OK):
        return Place(cgroup, name, "containerd", parent)
    return None
