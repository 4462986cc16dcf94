"""Checks that capped processes outside containers get the shim."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gpuwarden.client import Client
from gpuwarden.config import Config
from gpuwarden.doctor.findings import Finding, ok, warn
from gpuwarden.install import host, layout, systemctl
from gpuwarden.install.tree import Tree
from gpuwarden.node.missing_shim.causes import INSTALL_ON_HOST as INSTALL


def caps_in_config(config: Config) -> list[str]:
    """The settings that put a cap on processes that neither a hook nor `run` reaches."""
    rules = (rule.selector for rule in config.tenant if rule.memory and not rule.container)
    caps = ["[default]"] if config.default.memory else []
    return caps + [f'the rule {key} = "{pattern}"' for key, pattern in rules]


def caps_in_agent(client: Client) -> list[str]:
    """The agent's config may be another, or one that this user cannot read."""
    tenants = client.request("GET", "/v1/tenants")["tenants"]
    return [f"tenant {tenant['name']}" for tenant in tenants if _is_missed(tenant)]


def _is_missed(tenant: dict[str, Any]) -> bool:
    capped = (use for use in tenant["gpus"] if use["memory_limit_bytes"])
    return any(
        INSTALL in (process["why_no_shim"] or "") for use in capped for process in use["processes"]
    )


def check_host(caps: Sequence[str]) -> Iterator[Finding]:
    tree = Tree(Path("/"), dry_run=True)
    if host.is_installed(tree):
        yield _check_installed(tree)
    elif caps:
        fact = (
            f"the cap of {caps[0]} covers processes that lack the shim, "
            "so they see the whole card and are killed if they pass it"
        )
        yield warn("host", fact, f"{INSTALL}, and restart them")


def _check_installed(tree: Tree) -> Finding:
    loaded, watch = host.what_loads(), layout.HOST_WATCH.name
    if loaded == "nothing":
        return warn("host", "programs find no driver", f"install one, or if there is one {INSTALL}")
    if loaded == "driver":
        return warn("host", "--host is set up, but programs get the driver alone", INSTALL)
    if not (systemctl.is_running(tree) and systemctl.is_active(watch)):
        fact = f"{watch} is not running, so CUDA would fail if the driver moved to another folder"
        return warn("host", fact, f"{INSTALL}, and without systemd do so after each new driver")
    return ok("host", "programs on the host get the shim")
