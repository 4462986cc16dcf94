"""The variables that have Apptainer put the shim in each container, since it runs no hook.

They hold under --cleanenv and --containall. Each mount point must exist already, or `--writable`
and `apptainer build` fail.
"""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

from gpuwarden.host.paths import MOUNT_POINT
from gpuwarden.inject.hook import AUDITOR_NAME

# Every image has this folder, and Apptainer runs its own copies of the scripts there.
SOCKETS = "/.singularity.d/actions"
# Singularity knows only the second. Apptainer warns if the two differ.
PREFIXES = ("APPTAINER", "SINGULARITY")
_TARGETS = (f",dst={SOCKETS},ro", f",dst={SOCKETS}/{MOUNT_POINT},ro")
_AUDITOR = f"{SOCKETS}/{MOUNT_POINT}/{AUDITOR_NAME}"


def with_shim(environment: Mapping[str, str], libraries: Path, sockets: Path) -> dict[str, str]:
    # Not in BIND, which job scripts and modules often replace.
    mounts = [_source(path) + to for path, to in zip((sockets, libraries), _TARGETS, strict=True)]
    environment = without_shim(environment)
    wanted = {
        "_MOUNT": "\n".join([*_value(environment, "_MOUNT").splitlines(), *mounts]),
        "ENV_LD_AUDIT": f"{_value(environment, 'ENV_LD_AUDIT')}:{_AUDITOR}".lstrip(":"),
        "ENV_GPUWARDEN_DIR": SOCKETS,
    }
    return environment | {start + name: wanted[name] for start in PREFIXES for name in wanted}


def without_shim(environment: Mapping[str, str]) -> dict[str, str]:
    """Without what an outer `run` or the site has set."""
    kept = dict(environment)
    for start in PREFIXES:
        for name, separator, ours in (
            ("_MOUNT", "\n", _TARGETS),
            ("ENV_LD_AUDIT", ":", _AUDITOR),
            ("ENV_GPUWARDEN_DIR", "\n", SOCKETS),
        ):
            entries = kept.pop(start + name, "").split(separator)
            if others := [entry for entry in entries if entry and not entry.endswith(ours)]:
                kept[start + name] = separator.join(others)
    return kept


def _value(environment: Mapping[str, str], name: str) -> str:
    return next(filter(None, (environment.get(start + name) for start in PREFIXES)), "")


def _source(path: Path) -> str:
    csv.writer(field := io.StringIO(), lineterminator="").writerow([f"src={path.absolute()}"])
    return field.getvalue()
