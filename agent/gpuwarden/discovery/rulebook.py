"""The config's rules, indexed so that a look-up costs the same however many there are."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from gpuwarden.discovery.patterns import PatternIndex, is_literal
from gpuwarden.discovery.rules import SELECTORS, Rule
from gpuwarden.discovery.slurm import Job, job_of

MOST_REMEMBERED = 4096  # paths, and names


class Rulebook:
    """A rule's number is its place in the config, from 0."""

    def __init__(self, rules: Sequence[Rule], *, whole_jobs: bool = False) -> None:
        self.rules = rules
        self.whole_jobs = whole_jobs  # A Slurm job that no rule matches is one tenant too.
        self._firsts: dict[tuple[str, str], int] = {}  # A repeat of a selector can never win.
        for number, rule in enumerate(rules):
            self._firsts.setdefault(rule.selector, number)
        self._indexes = {
            key: PatternIndex({n: text for (own, text), n in self._firsts.items() if own == key})
            for key in SELECTORS
        }
        self.needs_job_ids = any(rule.needs_job_id for rule in rules)
        self._by_path = lru_cache(MOST_REMEMBERED)(self._match_path)
        self._by_name = lru_cache(MOST_REMEMBERED)(self._match_name)

    def forget_matches(self) -> None:
        self._by_path.cache_clear()
        self._by_name.cache_clear()

    def matches(self, paths: Iterable[str]) -> Iterator[tuple[Rule, str]]:
        """Each rule that matches, in order, with the cgroup that it matches."""
        found = (self._by_path(path, job_of(path)) for path in paths)
        for number, cgroup in heapq.merge(*found, key=lambda match: match[0]):
            yield self.rules[number], cgroup

    def covering(self, cgroup: str, container_name: str | None) -> list[int]:
        """The rules that are about this very tenant, in order."""
        numbers = [n for n, matched in self._by_path(cgroup, job_of(cgroup)) if matched == cgroup]
        return (
            numbers if container_name is None else sorted(numbers + self._by_name(container_name))
        )

    def shadow_of(self, number: int, may_hold_agent: Callable[[str], bool]) -> int | None:
        """An earlier rule of the same kind that is sure to take all that this one matches."""
        key, pattern = selector = self.rules[number].selector
        if (first := self._firsts[selector]) < number:
            return first
        for earlier in self._indexes[key].candidates(pattern):
            if earlier >= number:
                break
            wider, part = self.rules[earlier].selector[1], pattern
            if key == "cgroup":
                part = "/".join(pattern.split("/")[: wider.count("/") + 1])
                # A rule gives way where it would hold the agent.
                gives_way = part != pattern and (not is_literal(part) or may_hold_agent(part))
                if gives_way or part.count("/") != wider.count("/"):
                    continue
            elif key == "slurm_job" and wider != "*" and wider[0] != "s" and pattern[0] == "s":
                continue  # One is about ids, and the other about SLUIDs.
            if _includes(wider, part):
                return earlier
        return None

    def _match_path(self, path: str, job: Job | None) -> list[tuple[int, str]]:
        numbers = self._indexes["cgroup"].candidates(path) + self._indexes["unit"].candidates(path)
        if job:
            numbers += self._indexes["slurm_job"].candidates(f"{job.id or ''} {job.sluid or ''}")
        return [(n, cgroup) for n in sorted(numbers) if (cgroup := self.rules[n].match(path, job))]

    def _match_name(self, name: str) -> list[int]:
        numbers = self._indexes["container"].candidates(name)
        return [n for n in numbers if fnmatchcase(name, self.rules[n].selector[1])]


def _includes(wider: str, pattern: str) -> bool:
    """Only a star is sure to stand for whatever another wildcard does."""
    comparable = is_literal(pattern) or not ("?" in wider or "[" in wider + pattern)
    return wider == "*" or (comparable and fnmatchcase(pattern, wider))
