"""Config rules that make tenants of cgroups."""

from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase

from pydantic import field_validator

from gpuwarden.tenants.limits import Limits, Name


class Rule(Limits):
    """Each cgroup that matches is one tenant, with everything below it."""

    cgroup: str
    name: Name | None = None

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
        patterns = self.cgroup.split("/")
        parts = path.split("/")[: len(patterns)]
        matches = len(parts) == len(patterns) and all(map(fnmatchcase, parts, patterns))
        return "/".join(parts) if matches and path != "/" else None


def all_matches(rules: Iterable[Rule], paths: Collection[str]) -> Iterator[tuple[Rule, str]]:
    """Each rule that matches, in order, with the cgroup that it matches."""
    return ((rule, cgroup) for rule in rules for path in paths if (cgroup := rule.match(path)))
