"""Keeps the agent's background jobs going, and reports what holds the agent back."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial
from typing import Any, NoReturn

from gpuwarden.daemon.log_stream import log_problem
from gpuwarden.errors import UserError
from gpuwarden.host import descriptors
from gpuwarden.host.trouble import Trouble
from gpuwarden.node.problems import Problems
from gpuwarden.node.services import Services

log = logging.getLogger(__name__)

WATCH_INTERVAL = 0.25
REST_AFTER_FAULT = 1.0
# Longer than any job takes to fail again for the same cause.
STEADY_AFTER = 6.0
CANCEL_AGAIN_AFTER = 3.0  # longer than any clean-up takes


async def run_until(stop: asyncio.Event, jobs: Iterable[Coroutine[Any, Any, object]]) -> None:
    """A job loses its cancellation if its clean-up fails, and that must not keep the agent up."""
    tasks = {asyncio.create_task(job) for job in jobs}
    await stop.wait()
    while tasks:
        for task in tasks:
            task.cancel()
        _, tasks = await asyncio.wait(tasks, timeout=CANCEL_AGAIN_AFTER)


async def persist(what: str, job: Callable[[], Awaitable[object]], problems: Problems) -> NoReturn:
    """A job's fault must not end the agent, and with it every limit."""
    loop, has_traced = asyncio.get_running_loop(), False
    while True:
        steady = loop.call_later(STEADY_AFTER, problems.clear, what)
        try:
            await job()
        except Exception as error:
            if not (has_traced or isinstance(error, OSError | UserError)):
                log.exception("%s failed", what)
                has_traced = True
            problems.report(what, f"{what} failed ({error}); the agent keeps trying")
        finally:
            steady.cancel()
        await asyncio.sleep(REST_AFTER_FAULT)


async def outlive(what: str, job: Awaitable[object], problems: Problems) -> None:
    """For a job that cannot be started again, and that limits do not depend on."""
    try:
        await job
    except Exception as error:
        log.exception("%s failed", what)
        problems.report(what, f"{what} failed ({error}); restart the agent to have it back")


def _shortage() -> str | None:
    if not descriptors.reserve.is_released:
        return None
    return (
        "the agent is down to its reserve of descriptors, so new shims are turned away; "
        f"raise its limit of {descriptors.limit()} open files"
    )


def _no_scheduler(services: Services) -> str | None:
    problem = services.scheduler.problem
    return problem and (
        f"{problem}, so shares are only caps, and weights and priorities do not hold; "
        "if this lasts, reinstall gpuwarden"
    )


async def watch(services: Services) -> None:
    exhaustion = Trouble()
    sources: dict[str, Callable[[], str | None]] = {
        "few descriptors": _shortage,
        "no descriptors": exhaustion.current,
        "processes": services.process_table.trouble.current,
        "shims": services.shim_server.trouble.current,
        "scheduler": partial(_no_scheduler, services),
        "log": log_problem,
        "lateness": lambda: services.lateness.problem(time.monotonic()),
    }
    while True:
        try:
            descriptors.reserve.review()
        except OSError as error:
            exhaustion.note(
                f"the agent can open no file ({error.strerror}), so it cannot take requests, limit "
                "new processes or enforce memory caps, and pauses known ones only if NVML answers"
            )
        for subject, source in sources.items():
            if problem := source():
                services.problems.report(subject, problem)
            else:
                services.problems.clear(subject)
        await asyncio.sleep(WATCH_INTERVAL)


def log_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop calls it fatal if TLS has a reply left for a connection that has just closed."""
    # `is_closing` would not do: it stays false when a cancelled connect closes the transport.
    late_write = f"{context.get('transport')!r}; the handler is closed"
    if late_write not in str(context.get("exception")):
        loop.default_exception_handler(context)
