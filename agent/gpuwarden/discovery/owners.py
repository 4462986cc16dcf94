"""Whose a process is, as the kernel knows it. docs/guide/people.md gives the rules."""

import re
from functools import lru_cache
from itertools import islice

from gpuwarden.discovery.layouts import user_of_slice
from gpuwarden.host import cgroupfs, users
from gpuwarden.host.procfs import Process, ancestry, read_proc_bytes, read_proc_file
from gpuwarden.host.user_namespaces import namespace_maker
from gpuwarden.model.owner import Owner

ROOT = Owner(uid=0, name="root")
MOST_OWNERS = 256
_REAL_UID = re.compile(rb"\nUid:\t(\d+)")
# So that a job keeps its owner when they log out.
_found_below: dict[tuple[Process, int], bool] = {}


def owner_of_uid(uid: int) -> Owner:
    """Never waits. The number stands in for a name that has yet to come."""
    return _owner(uid, users.known_name(uid) or f"uid {uid}")


@lru_cache(MOST_OWNERS)  # Or each of a person's tenants and events would hold a copy.
def _owner(uid: int, name: str) -> Owner:
    return Owner(uid=uid, name=name)


def as_now_known(owner: Owner | None) -> Owner | None:
    """A name can come late or change, and a bare number can turn out to be a subordinate uid."""
    if owner is None or owner.uid is None:
        return owner
    if name := users.known_name(owner.uid):
        return _owner(owner.uid, name)
    return owner_of_uid(users.holder_of(owner.uid)) if owner == owner_of_uid(owner.uid) else owner


def owner_of(process: Process) -> Owner | None:
    """None if it is gone."""
    maker, real = namespace_maker(process.pid), _real_uid(process.pid)
    if real is None:
        return None
    uid = users.holder_of(maker or real)
    return owner_of_uid(uid if users.is_person(uid) else _person_behind(process) or uid)


def _real_uid(pid: int) -> int | None:
    """Not the owner of /proc/PID, which is root for any process that asks not to be dumped."""
    found = _REAL_UID.search(read_proc_bytes(pid, "status") or b"")
    return int(found[1]) if found else None


def _person_behind(process: Process) -> int | None:
    """Who became a system account, as by sudo, su or a set-uid program."""
    for path in cgroupfs.membership(process.pid).values():
        if (uid := user_of_slice(path)) and users.is_person(uid):
            return uid
    login = int(read_proc_file(process.pid, "loginuid") or users.NO_UID)
    return login if users.is_person(login) and _runs_below(process, login) else None


def _runs_below(process: Process, uid: int) -> bool:
    """A loginuid alone proves nothing, so a process of that person's must be an ancestor.

    Any process may set its own while it is unset, and a daemon inherits that of whoever started it.
    """
    if (process, uid) not in _found_below:
        _forget_the_dead()
        _found_below[process, uid] = any(_real_uid(each.pid) == uid for each in ancestry(process))
    return _found_below[process, uid]


def _forget_the_dead() -> None:
    """Two are looked at for each that comes, so that they cannot pile up."""
    for process, uid in list(islice(_found_below, 2)):
        found = _found_below.pop((process, uid))
        if process.is_alive():
            _found_below[process, uid] = found
