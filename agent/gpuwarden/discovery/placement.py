"""The record of the tenant that a process outside any run belongs to, and who owns that."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from gpuwarden.discovery.layouts import Place, places
from gpuwarden.discovery.operator_limits import OperatorLimits
from gpuwarden.discovery.owners import ROOT, as_now_known, owner_of, owner_of_uid
from gpuwarden.discovery.parts import cgroup_id, part_id, person
from gpuwarden.discovery.people import People
from gpuwarden.discovery.tenant_cgroup import tenant_cgroup
from gpuwarden.host import cgroupfs, users
from gpuwarden.host.cgroupfs import CgroupMounts
from gpuwarden.host.procfs import Process
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import Container, Tenant


def named(tenant: Tenant, operator: OperatorLimits) -> Tenant:
    tenant, owner = operator.named(tenant), as_now_known(tenant.owner)
    name = tenant.name
    if tenant.is_part and owner:
        name = f"{name if tenant.cgroup else 'host'}:{owner.name}"
    return tenant.model_copy(update={"name": name, "owner": owner})


def evident_owner(tenant: Tenant) -> Owner | None:
    """What the record shows, with no process of its on a GPU."""
    if tenant.run and (process := Process(tenant.run.pid, tenant.run.start_ticks)).is_alive():
        return owner_of(process)
    return Owner(name=tenant.pod.namespace) if tenant.pod else None


def _with_maker(place: Place, mounts: CgroupMounts) -> Place:
    """Whoever was delegated the cgroup above can give any name to this one."""
    if place.user is None and mounts.unified:
        with suppress(FileNotFoundError, PermissionError):
            if uid := cgroupfs.under(mounts.unified, place.cgroup).parent.stat().st_uid:
                return place.made_by(uid)
    return place


def _owner_of_place(place: Place) -> Owner:
    """The uids within a container are its image's, and say nothing about who started it."""
    return owner_of_uid(users.holder_of(place.user)) if place.user else ROOT


class Placement:
    """A record that it returns is the listed one itself, unless it is new or has changed."""

    def __init__(
        self,
        listed: Mapping[str, Tenant],
        stopped: Mapping[str, Tenant],
        mounts: CgroupMounts,
        run: Path,
        incarnation: Callable[[str], str | None],
        holds_agent: Callable[[str], bool],
    ) -> None:
        self._listed, self._stopped, self._mounts, self._run = listed, stopped, mounts, run
        self._incarnation, self._holds_agent = incarnation, holds_agent
        self.last_met: dict[str, Process] = {}  # by tenant

    def locate(
        self, process: Process, paths: Collection[str], operator: OperatorLimits
    ) -> tuple[Tenant, Place | None]:
        around = self._container_around(paths)
        cgroup, place = tenant_cgroup(paths, around, operator.rulebook, self._holds_agent)
        if place:
            tenant = self._of_container(cgroup, place := _with_maker(place, self._mounts))
        else:
            # A rule can pool containers, whose uids are still not the host's accounts.
            within = around and _with_maker(around, self._mounts)
            owner = _owner_of_place(within) if within else owner_of(process)
            tenant = self._of_cgroup(cgroup, owner, operator.people)
        return tenant if self._listed.get(tenant.id) is tenant else named(tenant, operator), place

    def owner_of_run(self, caller: Process) -> Owner | None:
        """A run in a person's container, or in a pod, stays with that owner."""
        within = self._container_around(cgroupfs.membership(caller.pid).values())
        around = self._listed.get(cgroup_id(within.cgroup)) if within else None
        if around and around.owner and around.owner != ROOT:
            return around.owner
        return owner_of(caller)

    def _container_around(self, paths: Collection[str]) -> Place | None:
        found = (place for path in paths for place in places(path, self._run))
        return next((each for each in found if not self._holds_agent(each.cgroup)), None)

    def _of_container(self, cgroup: str, place: Place) -> Tenant:
        tenant_id, incarnation = cgroup_id(cgroup), self._incarnation(cgroup)
        tenant = self._current(tenant_id, incarnation)
        before = self._listed.get(tenant_id) or self._stopped.get(tenant_id)
        if tenant is None and before and place.has_unique_id:  # The same one, started again.
            tenant = before.model_copy(update={"incarnation": incarnation})
        if tenant is None:
            container = Container(runtime=place.runtime, id=place.id) if place.runtime else None
            tenant = Tenant(
                id=tenant_id, name="", cgroup=cgroup, incarnation=incarnation, container=container
            )
        if tenant.owner:
            return tenant
        return tenant.model_copy(update={"owner": _owner_of_place(place)})

    def _of_cgroup(self, cgroup: str, owner: Owner | None, people: People) -> Tenant:
        incarnation = self._incarnation(cgroup)
        whole = self._current(cgroup_id(cgroup), incarnation) or Tenant(
            id=cgroup_id(cgroup), name="", cgroup=cgroup, incarnation=incarnation
        )
        if owner is None:
            return whole
        protected = self._holds_agent(cgroup)
        if not (people.budget(owner) if protected else people.has_budgets):
            return self._unsplit(whole, owner)
        if part := self._current(part_id(cgroup, owner), incarnation):
            return part
        if not protected and whole.owner is None:
            return whole.model_copy(update={"owner": owner})
        if not protected and person(whole.owner) == person(owner):
            return whole
        # With no cgroup, it is neither protected nor under a rule that would cover the agent.
        return Tenant(
            id=part_id(cgroup, owner),
            name="",
            cgroup=None if protected else cgroup,
            incarnation=None if protected else incarnation,
            owner=owner,
            is_part=True,
        )

    def _unsplit(self, tenant: Tenant, owner: Owner) -> Tenant:
        """What several use at once is root's, rather than the first comer's."""
        if tenant.owner and person(tenant.owner) == person(owner):
            return tenant
        other = self.last_met.get(tenant.id) if tenant.owner else None
        if other and (tenant.owner == ROOT or other.is_alive()):
            owner = ROOT
        return tenant if tenant.owner == owner else tenant.model_copy(update={"owner": owner})

    def _current(self, tenant_id: str, incarnation: str | None) -> Tenant | None:
        known = self._listed.get(tenant_id)
        if known and (incarnation is None or known.incarnation in (None, incarnation)):
            return known
        return None
