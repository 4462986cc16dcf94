"""Budgets, as `gpuwarden status` shows them."""

from typing import Any

from gpuwarden.text import MIB, printable


def budget_lines(budget: dict[str, Any]) -> list[str]:
    limits = ", ".join(f"{key} {value}" for key, value in budget["limits"].items())
    lines = [f"Budget of {budget['owner']['name']}: {limits or 'no limits'}"]
    if over := budget.get("gpus_over"):
        lines.append(f"  on {over} GPU{'s' * (over != 1)} more than max_gpus allows")
    for use in budget["gpus"]:
        size, cap, usage = use["memory_bytes"], use["memory_limit_bytes"], use["usage"]
        line = f"  GPU {use['index']}  {'?' if usage is None else round(usage)} % busy  "
        line += "?" if size is None else str(size // MIB)
        line += f" / {cap // MIB} MiB" if cap else " MiB"
        lines.append(line + (", draining" if use["memory_draining_from_bytes"] else ""))
    return [printable(line) for line in lines]
