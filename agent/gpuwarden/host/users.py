"""The machine's accounts and groups. Nothing here waits long for a directory server."""

import grp
import os
import pwd
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gpuwarden.host.lookups import Lookups

PATIENCE = 0.25
LOGIN_DEFS, SUBUID = Path("/etc/login.defs"), Path("/etc/subuid")
USUAL_UID_MIN = 1000
NO_UID = 2**32 - 1
_NOBODY = (65534, 65535, NO_UID - 1, NO_UID)
_DYNAMIC = range(61184, 65520)  # systemd's, for DynamicUser=


@dataclass(frozen=True)
class Account:
    name: str
    groups: frozenset[str] = frozenset()
    is_dynamic: bool = False


def _text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _account(uid: int) -> Account:
    entry, groups = pwd.getpwuid(uid), set()
    for gid in os.getgrouplist(entry.pw_name, entry.pw_gid):
        with suppress(KeyError):
            groups.add(grp.getgrgid(gid).gr_name)
    return Account(_text(entry.pw_name), frozenset(groups), entry.pw_gecos == "Dynamic User")


def _uid(name: str) -> int:
    if re.fullmatch("[0-9]{1,10}", name) and int(name) < NO_UID:
        with suppress(KeyError):  # Some directories name people by number.
            return pwd.getpwnam(name).pw_uid
        return int(name)
    return pwd.getpwnam(name).pw_uid


def _subordinate_ranges(file: Path) -> list[tuple[range, str]]:
    with suppress(FileNotFoundError):
        rows = re.findall(r"^([^:#\n]+):([0-9]+):([0-9]+)$", os.fsdecode(file.read_bytes()), re.M)
        return [(range(int(first), int(first) + int(count)), name) for name, first, count in rows]
    return []


accounts = Lookups(_account)
uids = Lookups(_uid)
gids = Lookups[str, int](lambda name: grp.getgrnam(name).gr_gid)
_ranges = Lookups(_subordinate_ranges)


def revision() -> int:
    return accounts.revision + uids.revision + _ranges.revision


@cache
def first_person() -> int:
    with suppress(FileNotFoundError, PermissionError):
        if found := re.search(rb"^\s*UID_MIN\s+([1-9][0-9]*)", LOGIN_DEFS.read_bytes(), re.M):
            return int(found[1])
    return USUAL_UID_MIN


def is_person(uid: int) -> bool:
    """UID_MAX bounds only local accounts: a directory's lie above it, even among systemd's."""
    if uid in _DYNAMIC:
        account = accounts.get(uid)
        return account is not None and not account.is_dynamic
    return uid >= first_person() and uid not in _NOBODY


def holder_of(uid: int) -> int:
    """Whoever was given it as a subordinate uid, unless it is an account's own."""
    ranges = _ranges.get(SUBUID) or ()
    if accounts.get(uid) is None and accounts.is_answered(uid):
        for given, name in ranges:
            if uid in given and (holder := uids.get(name)) is not None:
                return holder
    return uid


def known_name(uid: int) -> str | None:
    account = accounts.get(uid)
    return account.name if account else None if uid else "root"


async def user_name(uid: int) -> str:
    """The number stands in for a name that is unknown, or slow to come."""
    if uid:
        await accounts.wait(uid, PATIENCE)
    return known_name(uid) or f"uid {uid}"
