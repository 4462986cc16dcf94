"""What a rootless container's labels cannot do, since its user writes them and nobody admits it."""

from contextlib import suppress

from gpuwarden.discovery.layouts import user_of_slice
from gpuwarden.host.cgroupfs import CgroupMounts
from gpuwarden.host.memory import cgroup_room
from gpuwarden.model.limits import Limits
from gpuwarden.model.tenant import Tenant


def may_refuse_swap(cgroup: str, mounts: CgroupMounts) -> bool:
    """Swapped memory is charged to a container, so a limit that was sized without it could get
    the job killed. Its user gains nothing by that: a tight limit would keep swap off anyway."""
    if not user_of_slice(cgroup):
        return True
    with suppress(OSError):
        folder = mounts.folder(cgroup)
        inside = (each for each in folder.iterdir() if each.is_dir())  # where crun sets limits
        return any(cgroup_room(each) is not None for each in (folder, *inside))
    return True


def without_request(tenant: Tenant) -> Tenant:
    """Requests keep memory from others, and only `run` and `set` add them up against a budget."""
    container = tenant.container
    if not (container and container.limits.memory_request and user_of_slice(tenant.cgroup or "")):
        return tenant
    limits = container.limits.patched(Limits(memory_request=None))
    return tenant.model_copy(update={"container": container.model_copy(update={"limits": limits})})
