"""The part of `gpuwarden run` that asks for a start, and waits in the queue until it gets one."""

import signal
import sys
import time
from typing import Any

from gpuwarden.client import Client, NoAgentError, TryAgainError, UnconfirmedError
from gpuwarden.text import printable

RETRY_SECONDS = 1.0
QUIET_SECONDS = 2.0  # between two lines, so that a moving queue does not fill a log


def start_run(client: Client, request: dict[str, Any]) -> dict[str, Any]:
    """Asking again is safe: the agent knows this process, whether it waits or has been booked."""
    if not request.get("wait"):
        return client.request("POST", "/v1/runs", request)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # So that a shell's loop ends too.
    shown, shown_at, is_first = "", -QUIET_SECONDS, True
    while True:
        try:
            answer = client.request("POST", "/v1/runs", request)
        except (NoAgentError, TryAgainError, UnconfirmedError) as error:
            if is_first and isinstance(error, NoAgentError):
                raise
            line, pause = "waiting for the agent, which is away or busy", RETRY_SECONDS
        else:
            if (job := answer["queued"]) is None:
                return answer
            request = request | {"queued_as": job["id"]}
            line = f"{job['id']} is number {job['place']} in the queue; {job['waits_for']}"
            pause = answer["retry_seconds"]
        if line != shown and time.monotonic() - shown_at >= QUIET_SECONDS:
            print(f"gpuwarden: {printable(line)}", file=sys.stderr)
            shown, shown_at = line, time.monotonic()
        is_first = False
        time.sleep(pause)
