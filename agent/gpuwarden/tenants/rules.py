"""Config rules that make tenants of cgroups."""

import re
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Self

from pydantic import field_validator, model_validator

from gpuwarden.tenants.limits import Limits, Name

SELECTORS = ("cgroup", "unit", "slurm_job", "container")
UNIT_KINDS = (".service", ".scope", ".slice")
# /slurm/uid_1000/job_7 under cgroup v1, and /system.slice/slurmstepd.scope/job_7 under v2.
_SLURM_JOB = re.compile(r"(/.*?slurm[^/]*(?:/uid_\d+)?/job_(\d+))(?:/.*)?")


class Rule(Limits):
    """Each cgroup that matches is one tenant, with everything below it."""

    cgroup: str | None = None
    unit: Name | None = None
    slurm_job: Name | None = None
    container: Name | None = None
    name: Name | None = None

    @model_validator(mode="after")
    def _check_selector(self) -> Self:
        if sum(getattr(self, key) is not None for key in SELECTORS) != 1:
            raise ValueError(f"give exactly one of {', '.join(SELECTORS)}")
        if self.unit and not self.unit.endswith(UNIT_KINDS):
            raise ValueError(f"unit must end in one of {', '.join(UNIT_KINDS)}")
        return self

    @field_validator("cgroup")
    @classmethod
    def _check_pattern(cls, pattern: str) -> str:
        if not pattern.startswith("/"):
            raise ValueError("must start with /, as in /proc/PID/cgroup")
        if pattern.startswith("/sys/fs/cgroup"):
            raise ValueError("must be written as in /proc/PID/cgroup, without the mount point")
        if not pattern.strip("/"):
            raise ValueError("the root cgroup cannot be a tenant; use [default] to limit everyone")
        if "//" in pattern or "**" in pattern:
            raise ValueError("// and ** match nothing; a rule already covers all below its cgroup")
        return pattern.rstrip("/")

    def match(self, path: str) -> str | None:
        """The matching cgroup that holds `path`. A wildcard never crosses a slash."""
        if self.unit:
            parts = path.split("/")
            depths = (n for n, part in enumerate(parts, 1) if fnmatchcase(part, self.unit))
            return "/".join(parts[: next(depths, 0)]) or None
        if self.slurm_job:
            job = _SLURM_JOB.fullmatch(path)
            return job[1] if job and fnmatchcase(job[2], self.slurm_job) else None
        if self.cgroup is None:
            return None
        patterns = self.cgroup.split("/")
        parts = path.split("/")[: len(patterns)]
        matches = len(parts) == len(patterns) and all(map(fnmatchcase, parts, patterns))
        return "/".join(parts) if matches and path != "/" else None

    def covers(self, cgroup: str, container_name: str | None) -> bool:
        """Whether it is about this very tenant."""
        if self.container:
            return container_name is not None and fnmatchcase(container_name, self.container)
        return self.match(cgroup) == cgroup


def all_matches(rules: Iterable[Rule], paths: Collection[str]) -> Iterator[tuple[Rule, str]]:
    """Each rule that matches, in order, with the cgroup that it matches."""
    return ((rule, cgroup) for rule in rules for path in paths if (cgroup := rule.match(path)))
