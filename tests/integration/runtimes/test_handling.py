"""Throttling does not get in the way of what users do to containers, under every runtime."""

import os
import select
import time
from contextlib import contextmanager

import pytest

from gpuwarden.host.cgroupfs import PAUSE_PREFIX
from runtimes.bed import NO_SHIM, cores
from waiting import at_once, eventually, stays

# A process on a terminal is frozen, since a shell would see a stop.
HOLDS = {"gate": (), "signals": (NO_SHIM,), "freezer": (NO_SHIM, "--tty")}
ENFORCEMENT = {"gate": "gate", "signals": "pause", "freezer": "pause"}
EXECS = 30
LONGEST_DELAY = 1.0
TRIES = 3


def status_fields(container) -> list[str]:
    return container.proc_file("stat").rpartition(") ")[2].split()


def is_frozen(bed, container) -> bool:
    cells = bed.sandbox.cgroup(container.tenant()["cgroup"]).glob(f"{PAUSE_PREFIX}*/cgroup.events")
    return any("frozen 1" in events.read_text() for events in cells)


def await_hold(bed, container, hold: str) -> None:
    container.await_throttling(ENFORCEMENT[hold])
    if hold == "signals":
        eventually(lambda: status_fields(container)[0] == "T")
    elif hold == "freezer":
        eventually(lambda: is_frozen(bed, container))


def start_held(bed, prefix: str, share: int, depth=4, holds=HOLDS) -> dict:
    def start(hold):
        command = f"tenant work {depth}"
        container = bed.run(f"{prefix}-{hold}", cores(share), *HOLDS[hold], command=command)
        await_hold(bed, container, hold)
        return container

    return dict(zip(holds, at_once(start, holds), strict=True))


def test_every_exec_succeeds_while_a_container_is_throttled(bed):
    held = start_held(bed, "exec", 10)

    def failures(container):
        done = (container.exec("echo", "hello", check=False) for _ in range(EXECS))
        return [each for each in done if (each.returncode, each.stdout) != (0, "hello\n")]

    assert at_once(failures, held.values()) == [[], [], []]
    for hold, container in held.items():
        await_hold(bed, container, hold)


def delays(action, held: dict, untouched) -> dict[str, float]:
    """Against a container with no GPU at the same moment, so that a busy machine slows both."""

    def timed(container):
        began = time.monotonic()
        action(container)
        return time.monotonic() - began

    usual, *taken = at_once(timed, (untouched, *held.values()))
    return {hold: round(took - usual, 2) for hold, took in zip(held, taken, strict=True)}


def stop_then_remove(bed, held, untouched) -> dict[str, float]:
    stops = delays(lambda container: bed.engine.stop(container.name), held, untouched)
    for container in held.values():
        assert container.reports("ended"), f"{container.name} was killed"
    removals = delays(bed.remove, held, untouched)
    return {hold: max(stops[hold], removals[hold]) for hold in held}


def remove_by_force(bed, held, untouched) -> dict[str, float]:
    return delays(bed.remove, held, untouched)


@pytest.mark.parametrize("end", [stop_then_remove, remove_by_force])
def test_ending_a_container_deep_in_debt_is_not_delayed(bed, end):
    """A queue of 300 ms at a share of 2 is a debt of 15 s."""
    late, seen = list(HOLDS), []
    while late and len(seen) < TRIES:  # Only those that a stall may have hit are tried again.
        prefix = f"{end.__name__}-{len(seen)}"
        waiting = "sh -c 'trap exit TERM; sleep 600 & wait'"
        untouched = bed.run(f"{prefix}-untouched", command=waiting, gpu=False)
        held = start_held(bed, prefix, 2, depth=300, holds=late)
        for hold in {"signals", "freezer"} & held.keys():
            eventually(lambda container=held[hold]: container.use()["output"] == 0)
        cgroups = [bed.sandbox.cgroup(each.tenant()["cgroup"]) for each in held.values()]
        seen.append(end(bed, held, untouched))
        assert not [cgroup for cgroup in cgroups if cgroup.exists()]
        late = [hold for hold, delay in seen[-1].items() if delay > LONGEST_DELAY]
    print(f"delays in seconds: {seen}")
    assert not late, seen


class Terminal:
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self.shown = descriptor, ""

    def type(self, keys: str) -> None:
        os.write(self._descriptor, keys.encode())

    def shows(self, text: str) -> bool:
        while select.select([self._descriptor], [], [], 0)[0]:
            self.shown += os.read(self._descriptor, 4096).decode()
        return text in self.shown


@contextmanager
def shell_in(bed, container):
    ours, theirs = os.openpty()
    try:
        command = [*bed.engine.exec_on_terminal(container.name), "env", "PS1=prompt>", "sh"]
        bed.sandbox.popen(*command, stdin=theirs, stdout=theirs, stderr=theirs)
        terminal = Terminal(ours)
        eventually(lambda: terminal.shows("prompt>"), 20)
        yield terminal
    except AssertionError as error:
        error.add_note(f"the terminal shows {terminal.shows('') and terminal.shown!r}")
        raise
    finally:
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize("hold", ["gate", "freezer"])
def test_a_foreground_job_keeps_its_terminal(bed, hold):
    container = bed.idle(f"shell-{hold}", cores(20), *(() if hold == "gate" else (NO_SHIM,)))

    def is_in_foreground() -> bool:
        _, _, group, _, _, foreground_group, *_ = status_fields(container)
        return group == foreground_group

    with shell_in(bed, container) as terminal:
        terminal.type(f"tenant work 4 > {container.report_file}\n")
        await_hold(bed, container, hold)
        assert stays(is_in_foreground, 0.5)
        assert terminal.shows("tenant") and terminal.shown.count("prompt>") == 1, terminal.shown

        terminal.type("\x03")
        eventually(lambda: terminal.shows("prompt>") and terminal.shown.count("prompt>") > 1)
        terminal.type("echo status $?\n")
        eventually(lambda: terminal.shows("status 130"))


def test_a_container_that_its_user_has_paused_stays_paused(bed):
    held = start_held(bed, "paused", 20).values()
    at_once(bed.engine.pause, (container.name for container in held))
    done = [container.done_ms() for container in held]
    for container in held:  # With no limit left, the agent undoes all of its own stops.
        bed.client.request("PATCH", f"/v1/tenants/{container.name}/limits", {"cores": 100})
    assert stays(lambda: [container.done_ms() for container in held] == done, 1)

    at_once(bed.engine.unpause, (container.name for container in held))
    for container, before in zip(held, done, strict=True):
        eventually(lambda container=container, before=before: container.done_ms() > before)
