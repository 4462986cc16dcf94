"""Whose a process is, as the kernel knows it."""

import pwd
from pathlib import Path

from gpuwarden.host.procfs import Process
from gpuwarden.model.owner import Owner


def owner_of_uid(uid: int) -> Owner:
    try:
        return Owner(uid=uid, name=pwd.getpwuid(uid).pw_name)
    except KeyError:
        return Owner(uid=uid, name=f"uid {uid}")


def owner_of(process: Process) -> Owner | None:
    """None if it is gone."""
    try:
        return owner_of_uid(Path(f"/proc/{process.pid}").stat().st_uid)
    except FileNotFoundError:
        return None
