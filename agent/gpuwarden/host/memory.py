"""How much more memory the host, and each cgroup above a process, can be asked for."""

from contextlib import suppress
from pathlib import Path

from gpuwarden.host import cgroupfs
from gpuwarden.host.cgroupfs import CgroupMounts

MEMINFO = Path("/proc/meminfo")
HOST_MARGIN, HOST_MARGIN_PART = 1 << 30, 0.05
CGROUP_MARGIN, CGROUP_MARGIN_PART = 256 << 20, 0.1
_NO_LIMIT = 1 << 60  # Version 1 writes none as a huge number.
# Past memory.high a cgroup is throttled, and pinned pages cannot be reclaimed.
_V2 = ("memory.max", "memory.high"), "memory.current", "inactive_file"
_V1 = ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_inactive_file"


def _figures(path: Path) -> dict[str, int]:
    rows = (line.split() for line in path.read_text().splitlines())
    return {row[0]: int(row[1]) for row in rows}


def host_total() -> int:
    return _figures(MEMINFO)["MemTotal:"] << 10


def host_room() -> int:
    """Beyond the margin, so it may be negative."""
    figures = _figures(MEMINFO)
    margin = max(HOST_MARGIN, int((figures["MemTotal:"] << 10) * HOST_MARGIN_PART))
    return (figures["MemAvailable:"] << 10) - margin


def cgroup_folders(pid: int, mounts: CgroupMounts) -> list[Path]:
    """Of each cgroup that is charged for a process's pages."""
    paths = cgroupfs.membership(pid)
    if "memory" in paths:
        roots = [root for root in mounts.legacy if (root / "memory.stat").exists()]
        path = paths["memory"]
    else:
        roots, path = [mounts.unified] if mounts.unified else [], paths.get(cgroupfs.UNIFIED, "/")
    return [cgroupfs.under(root, each) for root in roots[:1] for each in cgroupfs.lineage(path)]


def cgroup_margin(limit: int) -> int:
    return max(CGROUP_MARGIN, int(limit * CGROUP_MARGIN_PART))


def cgroup_room(folder: Path) -> int | None:
    """Beyond the margin, or None with no limit. Idle page cache counts as free."""
    for limit_files, usage_file, idle_cache in (_V2, _V1):
        with suppress(FileNotFoundError):
            texts = [(folder / name).read_text().strip() for name in limit_files]
            limit = min(_NO_LIMIT if text == "max" else int(text) for text in texts)
            if limit >= _NO_LIMIT:
                return None
            used = int((folder / usage_file).read_text())
            used -= _figures(folder / "memory.stat").get(idle_cache, 0)
            return limit - used - cgroup_margin(limit)
    return None
