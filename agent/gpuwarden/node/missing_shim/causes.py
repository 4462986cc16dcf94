"""From the evidence to a cause and its remedy. Causes that no other remedy would cure go first."""

from pathlib import Path

from gpuwarden.enforce.contract import CONTRACT_VERSION
from gpuwarden.model.tenant import Runtime, Tenant
from gpuwarden.node.missing_shim.evidence import Evidence
from gpuwarden.node.shim_loading import CONTAINER_LIST

OLDEST_DRIVER = 525
UNREADABLE = "it cannot be examined: look for a file server that hangs, and run `gpuwarden doctor`"

INSTALL_ON_HOST = "run `sudo gpuwarden install --host`"
_WAYS_IN: dict[Runtime, str] = {
    "docker": "create it again, with the default runtime or NVIDIA's",
    "podman": "restart it",
    "cri-o": "restart it",
    "containerd": "create it again, with gpuwarden's `runc` as its runtime",
}


def may_pass(evidence: Evidence) -> bool:
    """A shim calls again after a restart of the agent, and an exec leaves a process half loaded."""
    return evidence.contracts == {CONTRACT_VERSION} or not evidence.has_cuda


def explain(evidence: Evidence, tenant: Tenant, runtime_folder: Path) -> str:
    """It reads on from "since", and has the remedy after a colon."""
    # The kubelet mounts the same shim again when it restarts a container.
    what = "pod by replacing it" if tenant.pod else "container" if tenant.container else "job"
    if others := evidence.contracts - {CONTRACT_VERSION}:
        if min(others) < CONTRACT_VERSION:
            return f"its shim is from an earlier release: restart the {what}"
        return "its shim is from a later release: upgrade and restart the agent"
    if not evidence.has_cuda:
        return "it uses the GPU without CUDA, as graphics do: only a pause or a kill can limit that"
    if evidence.driver and evidence.driver < OLDEST_DRIVER:
        return f"its driver, {evidence.driver}, is too old: install {OLDEST_DRIVER} or later"
    by_cache = evidence.host_is_set_up and not (tenant.container or evidence.is_offered)
    # NVML alone may have brought the shim, to a process that found CUDA's driver elsewhere.
    if evidence.contracts and (evidence.has_front or not by_cache):
        return _why_silent(evidence, what, runtime_folder)
    if evidence.is_musl:
        return "it is built on musl: use a build or an image with glibc"
    if evidence.is_static:
        return "it is linked statically: link it dynamically"
    if tenant.container and not evidence.is_offered:
        return _why_not_in_container(evidence, tenant, tenant.container.runtime)
    return _why_not_on_host(evidence, tenant)


def _why_silent(evidence: Evidence, what: str, runtime_folder: Path) -> str:
    if evidence.sees_socket and evidence.was_answered:
        return (
            "its shim has not called this agent again: resume it if it is suspended, "
            "and mend any problem that `status` shows"
        )
    if evidence.sees_socket:
        return (
            "its shim is loaded but has not got through: mend any problem that `status` shows, "
            "and see whether file modes or SELinux bar it from the socket, or it avoids the shim"
        )
    unseen = "its shim cannot see the agent's socket"
    if evidence.names_folder:
        mend = "unset that" if evidence.is_hooked else f"set that to {runtime_folder}"
        return f"{unseen} where GPUWARDEN_DIR points: {mend}, and restart the {what}"
    if evidence.is_hooked:
        return f"{unseen} in the folder that was mounted: restart the {what}"
    return f"{unseen}: let it see {runtime_folder}, and name that in GPUWARDEN_DIR"


def _why_not_in_container(evidence: Evidence, tenant: Tenant, runtime: Runtime) -> str:
    if evidence.is_hooked:
        return (
            "its container has the shim, but did not load it: keep it listed in "
            f"{CONTAINER_LIST}, and see the container's log for the loader's complaint"
        )
    if evidence.opts_out:
        return "GPUWARDEN_SHIM is off in its container: create that again without the variable"
    if tenant.pod:
        return "its pod was not given the shim: replace it with one that asks for a GPU resource"
    return (
        "no hook put the shim in its container: run `sudo gpuwarden install` and "
        f"{_WAYS_IN[runtime]}, or see `journalctl -t gpuwarden` for a hook that failed"
    )


def _why_not_on_host(evidence: Evidence, tenant: Tenant) -> str:
    if evidence.run_declined and not evidence.is_offered:
        return "it was started with --no-shim: start it again without that"
    if evidence.is_privileged:
        return (
            "it is set-uid, set-gid or has file capabilities, so the loader ignores its variables: "
            "start a copy without them, with `gpuwarden run`"
        )
    if evidence.is_offered:
        return (
            "it was offered the shim, but did not load it: let its user and its sandbox read the "
            "library, and see its standard error for the loader's complaint"
        )
    if evidence.host_is_set_up:
        return _why_not_by_cache(evidence)
    if tenant.run is None:
        return (
            f"it was not started through gpuwarden: {INSTALL_ON_HOST} and restart it, "
            "or start it with `gpuwarden run`"
        )
    dropped = "a program dropped the shim from its environment, as sudo and `env -i` do"
    if evidence.run_declined is None:
        dropped = f"it was started with --no-shim, or {dropped}"
    return f"{dropped}: put `gpuwarden run` after that program, or {INSTALL_ON_HOST}"


def _why_not_by_cache(evidence: Evidence) -> str:
    if evidence.opts_out:
        return "GPUWARDEN_SHIM is off in its environment: start it again without the variable"
    if evidence.has_front:
        return (
            "`install --host` leaves it alone, as a display server, a monitor or the like: "
            "lift its limits, or start it with `gpuwarden run`"
        )
    return (
        "it is older than `install --host`, or found the driver by a path of its own, as in "
        "LD_LIBRARY_PATH: restart it without such a path, or with `gpuwarden run`"
    )
