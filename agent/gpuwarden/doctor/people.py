"""Whether users can reach the agent, where the config says that they may."""

import stat
from collections.abc import Iterator
from pathlib import Path

from gpuwarden.config import Config
from gpuwarden.doctor.findings import Finding, fail, ok, warn


def check_self_service(config: Config, socket: Path) -> Iterator[Finding]:
    if config.users is None:
        if config.user:
            fact = "people have budgets, but only operators can use the commands"
            yield warn("users", fact, "add [users], which may be empty")
        return
    if config.prometheus.port is not None:
        fact = "the Prometheus port shows every tenant to any user who can reach it"
        yield warn("users", fact, "scrape api.port with api.read_token_file instead")
    try:
        is_open = socket.stat().st_mode & stat.S_IWOTH
        closed = [f for f in socket.resolve().parents if not f.stat().st_mode & stat.S_IXOTH]
    except OSError:
        return  # The check of the agent says why.
    if closed:
        yield fail("users", f"users cannot enter {closed[0]}", f"run `chmod o+x {closed[0]}`")
    elif not is_open:
        yield fail("users", "the agent's socket is closed to users", "run `gpuwarden reload`")
    else:
        yield ok("users", "everyone can see the cards, and manage their own tenants")
