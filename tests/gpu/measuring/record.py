"""Prints each test's figures beside their targets, and saves them as they come."""

import json
import math
import time
from collections import defaultdict
from dataclasses import asdict

from measuring.targets import missed

MOST_NAMES = 4


def shown(value):
    if value is None:
        return "unknown"
    return f"{value:.2f}" if isinstance(value, float) else str(value)


def told(scene):
    """What the card and the agent said. Tenants that are treated alike go together."""
    alike = defaultdict(dict)
    for name, it in scene.status.items():
        state = f"{it.get('enforcement')}, {it.get('reason')}"
        alike[state][name] = shown(it.get("usage"))
    parts = [f"card {shown(scene.card['busy'])}"]
    for state, usages in alike.items():
        said = ", ".join(f"{name} says {usage}" for name, usage in usages.items())
        parts.append(f"{said if len(usages) <= MOST_NAMES else f'{len(usages)} tenants'}: {state}")
    return " | ".join(parts + scene.events)


class Record:
    def __init__(self, file, setup):
        self._file, self._setup, self._rows = file, setup, []
        self._began = time.monotonic()

    def add(self, test, figures, targets):
        """Return the names of the figures that missed."""
        misses = missed(figures, targets)
        figures = dict.fromkeys(targets) | figures
        print(f"\n{test}{' (simulated)' if self._setup['simulated'] else ''}")
        for name, value in figures.items():
            verdict = "MISSED" if name in misses else "met"
            target = f"  ({verdict}: {targets[name]})" if name in targets else ""
            print(f"  {name}: {shown(value)}{target}")
        self._save_figures(test, figures, targets, misses)
        return misses

    def add_line(self, test, figures, targets, scene):
        """The same on one line, which leaves out the facts that are as they should be."""
        misses = missed(figures, targets)
        figures, parts = dict.fromkeys(targets) | figures, []
        for name, value in figures.items():
            if value is not True:
                verdict = "MISSED: " if name in misses else ""
                target = f" ({verdict}{targets[name]})" if name in targets else ""
                parts.append(f"{name} {shown(value)}{target}")
        verdict = " MISSED" if misses else " met" if targets else ""
        verdict += " (simulated)" if self._setup["simulated"] else ""
        seconds = time.monotonic() - self._began
        line = f"{seconds:3.0f} s {test}{verdict}: {'; '.join(parts)} | {told(scene)}"
        print(f"\n{line}", end=" ", flush=True)
        self._save_figures(test, figures, targets, misses, scene=asdict(scene))
        return misses

    def _save_figures(self, test, figures, targets, misses, **more):
        self.save(
            test=test,
            verdict="missed" if misses else "met" if targets else None,
            missed=misses,
            figures={name: "never" if it == math.inf else it for name, it in figures.items()},
            targets={name: str(target) for name, target in targets.items()},
            **more,
        )

    def save(self, **row):
        self._rows.append(row)
        self._file.write_text(json.dumps({**self._setup, "rows": self._rows}, indent=2) + "\n")
