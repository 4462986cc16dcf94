"""Which of the cgroups around a process is its tenant."""

from collections.abc import Callable, Collection

from gpuwarden.discovery.layouts import Place
from gpuwarden.discovery.rulebook import Rulebook
from gpuwarden.discovery.slurm import job_of
from gpuwarden.host.cgroupfs import contains


def tenant_cgroup(
    paths: Collection[str],
    place: Place | None,
    rulebook: Rulebook,
    holds_agent: Callable[[str], bool],
) -> tuple[str, Place | None]:
    """`place` is the container around them, if any.

    What would cover the agent cannot apply, and must not shield what is beneath it.
    """
    for _, cgroup in rulebook.matches(paths):
        if place and cgroup == place.cgroup:
            break
        # A container could leave its limits behind by naming a cgroup of its own to fit a rule.
        within = place and place.runtime and contains(place.cgroup, cgroup)
        if not within and not holds_agent(cgroup):
            return cgroup, None
    for job in filter(None, map(job_of, paths)) if rulebook.whole_jobs else ():
        # A container may hold what looks like a job, and a job may hold a container.
        if not (place and contains(place.cgroup, job.cgroup)) and not holds_agent(job.cgroup):
            return job.cgroup, None
    return place.cgroup if place else next((path for path in paths if path != "/"), "/"), place
