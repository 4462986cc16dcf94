"""The latest decision on the queue, and which of its jobs are still asking."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpuwarden.control.queue import Job, Starts, Verdict, Wait, decide
from gpuwarden.model.owner import Owner
from gpuwarden.node.node import Node
from gpuwarden.node.queue.entries import Entry
from gpuwarden.node.queue.survey import Survey

# A person's nth job asks again after n steps, so that a hundred make 15 requests a second.
RETRY_STEP, LONGEST_RETRY = 0.5, 10.0
# A job that is this late in asking has been stopped, and holds no card until it asks again.
LATENESS = 3.0
# A decision serves this long, or longer if deciding would take over a twentieth of the loop.
FRESH_FOR, REST = 0.25, 20
WAITS = {
    Wait.ROOM: "it waits for {}",
    Wait.TURN: "it waits for {}, behind a job that is ahead",
    Wait.BUDGET: "it waits for its owner's other jobs to leave room, on a card or in their budget",
    Wait.HEALTH: "it waits for a GPU that cannot be read to recover",
    Wait.ABSENT: "it is stopped, and others pass it",
}


@dataclass(frozen=True)
class Standing:
    place: int
    verdict: Verdict
    retry_seconds: float


class Line:
    def __init__(self, node: Node, used_lately: Callable[[Owner], float]) -> None:
        self._node, self._used_lately = node, used_lately
        self._starts = Starts()
        self._due: dict[str, float] = {}
        self._standings: dict[str, Standing] = {}
        self._stale_at = 0.0
        self.survey = Survey(node)

    def expect(self, entry: Entry, seconds: float) -> None:
        self._due[entry.id] = time.monotonic() + seconds + LATENESS

    def note_start(self, entry: Entry) -> None:
        self._starts.note(entry.owner.key, entry.gpus, time.monotonic())
        self.forget()

    def forget(self) -> None:
        self._stale_at = 0.0

    def recent(self, entries: Sequence[Entry]) -> dict[str, Standing]:
        """Good enough to show, but not to start a job on."""
        is_whole = all(entry.id in self._standings for entry in entries)
        if is_whole and time.monotonic() < self._stale_at:
            return self._standings
        return self.afresh(entries)

    def afresh(self, entries: Sequence[Entry]) -> dict[str, Standing]:
        now, began = time.monotonic(), time.thread_time()
        self.survey = survey = Survey(self._node)
        # One that waited under an earlier agent has had no time to ask this one.
        self._due = {e.id: self._due.get(e.id, now + LONGEST_RETRY + LATENESS) for e in entries}
        jobs = {
            e.id: Job(e.id, e.owner.key, e.gpus, survey.needs(e), e.waited, self._due[e.id] < now)
            for e in entries
        }
        people = {
            key: survey.person(owner, self._used_lately(owner) + self._starts.charge(key, now))
            for key, owner in {entry.owner.key: entry.owner for entry in entries}.items()
        }
        ranks: Counter[str] = Counter()
        self._standings = {}
        for name, verdict in decide(jobs.values(), survey.places, people).items():
            ranks[jobs[name].owner] += 1
            retry = min(RETRY_STEP * ranks[jobs[name].owner], LONGEST_RETRY)
            self._standings[name] = Standing(len(self._standings) + 1, verdict, retry)
        self._stale_at = now + max(FRESH_FOR, REST * (time.thread_time() - began))
        return self._standings

    def describe(self, entry: Entry, verdict: Verdict) -> str:
        if not isinstance(verdict, Wait):
            return "it is about to start"
        needs_words = verdict in (Wait.ROOM, Wait.TURN)
        return WAITS[verdict].format(needs_words and self.survey.describe(entry))
