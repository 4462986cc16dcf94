"""Posts events to the operator's webhook, one at a time and in order."""

import asyncio
import json
import re
from collections import Counter, deque
from typing import get_args

from gpuwarden.config.sections import WebhookSettings
from gpuwarden.model.event import ADAPTER, Event, EventKind
from gpuwarden.node.events import ROUTINE
from gpuwarden.node.problems import Problems
from gpuwarden.telemetry.webhook_post import Poster
from gpuwarden.text import printable

FORMAT_VERSION = 1
MOST_WAITING = 500
MOST_TRIES = 10
FIRST_BACK_OFF, LONGEST_BACK_OFF = 1.0, 60.0
LONGEST_TEXT = 1000
# Slack and Mattermost act on <!channel> and <url|text> even in a code span.
_LOOKALIKES = str.maketrans("`<>&@", "'\u2039\u203a\uff06\uff20")
# What makes a host's name or a URL of a word. Chat services link those unasked.
_LINKING = re.compile(r"[.\u3002\uff0e\uff61](?=[^\W\d])|:(?=\S)")


def _inert(text: str) -> str:
    """A code span that the text cannot leave, and in which it cannot mention or link."""
    plain = printable(text[:LONGEST_TEXT])[:LONGEST_TEXT].translate(_LOOKALIKES)
    return "`" + _LINKING.sub(r"[\g<0>]", plain) + "`"


def document(event: Event, node: str, dropped: int) -> bytes:
    subject = event.tenant
    if pod := event.pod:
        subject = pod.names(subject)[0] if subject else f"pod {pod.namespace}/{pod.name}"
    said = _inert(f"{subject}: {event.message}" if subject else event.message)
    lost = f" ({dropped} other event(s) were dropped)" if dropped else ""
    fields = {
        "version": FORMAT_VERSION,
        "text": f"gpuwarden on {_inert(node)}, `{event.kind}`: {said}{lost}",
        "node": node,
        "dropped": dropped,
        "event": ADAPTER.dump_python(event, exclude_none=True),
    }
    return json.dumps(fields).encode()


class Webhook:
    def __init__(self, settings: WebhookSettings, node: str, problems: Problems) -> None:
        self._node, self._problems = node, problems
        self._poster = Poster(settings)
        self._kinds = set(settings.kinds or set(get_args(EventKind)) - set(ROUTINE))
        self._waiting: deque[Event] = deque()
        self._waiting_kinds: Counter[EventKind] = Counter()
        self._arrived = asyncio.Event()
        self._dropped = self._told = 0  # since the queue was last emptied
        self._is_reporting = False
        self._back_off = FIRST_BACK_OFF

    def hear(self, event: Event) -> None:
        """Called from the cards' loops, so it only queues."""
        if event.kind not in self._kinds or self._is_reporting:
            return
        if len(self._waiting) == MOST_WAITING:
            # Of the commonest kind, so that a flood of refusals cannot push out a kill.
            [(commonest, _)] = self._waiting_kinds.most_common(1)
            del self._waiting[next(n for n, e in enumerate(self._waiting) if e.kind == commonest)]
            self._waiting_kinds[commonest] -= 1
            self._dropped += 1
            # Not now, or later followers would get that event before this one.
            asyncio.get_running_loop().call_soon(self._report_drops)
        self._waiting.append(event)
        self._waiting_kinds[event.kind] += 1
        self._arrived.set()

    async def run(self) -> None:
        try:
            while True:
                await self._arrived.wait()
                self._arrived.clear()
                while self._waiting:
                    event = self._waiting.popleft()
                    self._waiting_kinds[event.kind] -= 1
                    if not await self._deliver(event):
                        self._dropped += 1
                    elif not self._waiting:
                        self._dropped = self._told = 0
                    self._report_drops()
        finally:
            self._poster.close()

    async def _deliver(self, event: Event) -> bool:
        for tries in range(MOST_TRIES):
            dropped = self._dropped
            failure = await self._poster.post(document(event, self._node, dropped - self._told))
            if failure is None:
                self._told, self._back_off = dropped, FIRST_BACK_OFF
                self._report("webhook", None)
                return True
            if tries or failure.is_final:  # A chat service asks for a short wait all the time.
                self._report("webhook", f"the webhook takes no events: {failure.cause}")
            if failure.is_final:
                break
            await asyncio.sleep(max(self._back_off, failure.retry_after))
            self._back_off = min(2 * self._back_off, LONGEST_BACK_OFF)
        return False

    def _report_drops(self) -> None:
        problem = f"the webhook has dropped {self._dropped} event(s); see `gpuwarden events`"
        self._report("webhook's queue", problem if self._dropped else None)

    def _report(self, subject: str, problem: str | None) -> None:
        """The event that this raises is not posted, since that could raise another."""
        self._is_reporting = True
        try:
            if problem:
                self._problems.report(subject, problem)
            else:
                self._problems.clear(subject)
        finally:
            self._is_reporting = False
