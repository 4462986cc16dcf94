"""`gpuwarden status`, and limits in words."""

from typing import Any

from rich.console import Console

from gpuwarden.cli.budgets import budget_lines
from gpuwarden.cli.columns import print_columns
from gpuwarden.cli.names import full_name
from gpuwarden.model.units import duration_in_words
from gpuwarden.text import MIB, printable

Document = dict[str, Any]
UNKNOWN = "?"
MOST_PROCESSES = 8
IDLE_SHOWN_AFTER = 5
PLACES = ("resident", "swapped", "unmovable")
HEADINGS = ("GPU", "CORES %", "MEMORY MiB", "FREE", "PATH", "STATE")
WORDS = ("TENANT", "OWNER", "PATH", "STATE")
SWAP_HEADINGS = ("GPU", "RESIDENT", "SWAPPED", "UNMOVABLE", "WAKE-UPS", "LAST s", "MEAN s")
SHARING_KEYS = ("policy", "priority", "weight", "ceiling")


def _mib(size: int | None) -> str:
    return UNKNOWN if size is None else f"{size / MIB:.0f}"


def _percent(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.0f}"


def _seconds(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _swap_in_words(limits: Document) -> str:
    request = limits.get("memory_request")
    words = (request and f"memory request {request}", limits.get("swap") and "swap on")
    return ", ".join(filter(None, words))


def sharing_in_words(limits: Document) -> str:
    return ", ".join(f"{name} {limits[name]}" for name in SHARING_KEYS if limits[name])


def describe_sharing(gpu: Document) -> str:
    settings = [f"policy {gpu['policy']}"]
    if gpu["equal_slices"]:
        settings.append(f"{gpu['max_tenants']} equal slices")
    if gpu["turn_ms"]:
        settings.append(f"turns of {gpu['turn_ms']:g} ms")
    if gpu["memory_overcommit"] != 100:
        settings.append(f"memory overcommit {gpu['memory_overcommit']} %")
    if not gpu["admission"]:
        settings.append("admission off")
    if gpu["overbooked"]:
        settings.append("overbooked")
    if not (free := gpu["free"]):
        return ", ".join(settings)
    return f"{', '.join(settings)}; free to book: {_room(gpu, free)}"


def _room(gpu: Document, free: Document) -> str:
    memory = UNKNOWN if free["memory_bytes"] is None else free["memory_bytes"] // MIB
    room = f"{free['cores']:g} of {gpu['max_cores']} cores, {memory} MiB"
    if gpu["max_tenants"]:
        room += f", {free['tenants']} of {gpu['max_tenants']} tenants"
    return room


def _limits_in_words(limits: Document) -> str:
    words = f"cores {limits['cores'] or 'unlimited'}, memory {limits['memory'] or 'unlimited'}"
    if limits["memory"]:
        words += f" ({limits['on_overrun']} on overrun)"
    if extra := limits.get("extra_managed_memory"):
        words += f", extra managed memory {extra}"
    if after := limits.get("idle_after"):
        words += f", {limits['on_idle']} when idle for {after}"
    return ", ".join(filter(None, (words, _swap_in_words(limits), sharing_in_words(limits))))


def describe_limits(tenant: Document) -> str:
    lines = [
        f"{printable(full_name(tenant['name'], tenant))}: {_limits_in_words(tenant['limits'])}"
    ]
    lines += [f"  on {gpu}: {_limits_in_words(own)}" for gpu, own in tenant["gpu_limits"].items()]
    return "\n".join(lines)


def _gpu_line(gpu: Document) -> str:
    whole = gpu["instances"] is None
    load = f"{_percent(gpu['utilization'])} % busy" if whole else "MIG"
    line = (
        f"GPU {gpu['index']}  {gpu['name'] or UNKNOWN}  {load}  "
        f"{_mib(gpu['memory_used_bytes'])} / {_mib(gpu['memory_total_bytes'])} MiB"
    )
    if (unattributed := gpu["memory_unattributed_bytes"] or 0) >= MIB:
        line += f" ({_mib(unattributed)} unattributed)"
    return printable("  ".join([line, *gpu["problems"]]))


def _instance_line(gpu: Document, instance: Document) -> str:
    line = (
        f"  {_instance_label(gpu['index'], instance)}  {instance['profile'] or UNKNOWN}  "
        f"{_mib(instance['memory_used_bytes'])} / {_mib(instance['memory_total_bytes'])} MiB  "
        f"{instance['uuid']}"
    )
    if instance["booked"]["tenants"]:
        line += f"\n       free to book: {_room(gpu, instance['free'])}"
    return line + (", overbooked" if instance["overbooked"] else "")


def _instance_label(index: int, instance: Document) -> str:
    """The card, the GPU instance and the compute instance."""
    return f"{index}/{instance['gpu_instance']}/{instance['compute_instance']}"


def _rows(tenant: Document, all_readable: bool) -> list[tuple[str, ...]]:
    if not tenant["gpus"]:
        limits = tenant["limits"]
        use = "-" if all_readable else UNKNOWN
        share, memory = (f"{use} / {limits[name] or '-'}" for name in ("cores", "memory"))
        state = "no process on a GPU" if all_readable else "not seen, but a GPU cannot be read"
        if wait := tenant.get("waits_for"):
            state = f"waiting for {wait}"
        return [(use, share, memory, use, use, state), *_sharing_rows(limits)]
    if tenant.get("redacted"):
        return [row for use in tenant["gpus"] for row in _rows_of_another(use)]
    return [row for use in tenant["gpus"] for row in _rows_on_gpu(use)]


def _rows_of_another(use: Document) -> list[tuple[str, ...]]:
    figures = _percent(use["usage"]), _mib(use["memory_bytes"])
    processes = map(_process_row, use["processes"][:MOST_PROCESSES])
    return [(str(use["index"]), *figures, "", "", use["reason"]), *processes]


def _owner(tenant: Document) -> str:
    return str(tenant["owner"]["name"]) if tenant.get("owner") else UNKNOWN


def _sharing_rows(limits: Document, target: str = "") -> list[tuple[str, ...]]:
    words = ", ".join(filter(None, (target, _swap_in_words(limits), sharing_in_words(limits))))
    return [("", "", "", "", "", words)] if words else []


def _process_row(process: Document) -> tuple[str, ...]:
    notes = [f"pid {process['pid']} {process['name']}"]
    if managed := process["managed_bytes"]:
        notes.append(f"{_mib(managed)} MiB managed")
    if swapped := process.get("swapped_bytes"):
        notes.append(f"{_mib(swapped)} MiB swapped")
    if process["has_shim"] is False:
        notes.append("no shim")
    if (size := process["memory_bytes"]) is not None:
        size += (managed or 0) + (swapped or 0)
    return ("", "", _mib(size), "", "", ", ".join(notes))


def _rows_on_gpu(use: Document) -> list[tuple[str, ...]]:
    refused = f"; allocations refused: {use['memory_refusals']}" if use["memory_refusals"] else ""
    seconds = use.get("idle_seconds") or 0
    idle = f"; idle for {duration_in_words(seconds)}" if seconds >= IDLE_SHOWN_AFTER else ""
    largest = sorted(use["processes"], key=lambda process: -(process["memory_bytes"] or 0))
    hidden = len(largest) - MOST_PROCESSES
    share = use["guarantee"] or use["limits"]["cores"]
    target = use["target"]
    moved = target is not None and _percent(target) != _percent(share)
    places = [_instance_label(use["index"], each) for each in use["instances"]]
    return [
        (
            ",".join(places) or str(use["index"]),
            f"{_percent(use['usage'])} / {f'{share:g}' if share else '-'}",
            f"{_mib(use['memory_bytes'])} / "
            + (_mib(use["memory_limit_bytes"]) if use["limits"]["memory"] else "-"),
            _mib(use["memory_free_bytes"]) if use["limits"]["memory"] else "-",
            use["enforcement"],
            use["reason"] + refused + idle,
        ),
        *_sharing_rows(use["limits"], f"target {_percent(target)}" if moved else ""),
        *map(_process_row, largest[:MOST_PROCESSES]),
        *[("", "", "", "", "", f"and {hidden} more; see --json")] * (hidden > 0),
    ]


def _swap_row(use: Document) -> tuple[str, ...]:
    swap = use["swap"]
    return (
        str(use["index"]),
        *(_mib(swap[f"{place}_bytes"]) for place in PLACES),
        str(swap["wakes"]),
        _seconds(swap["last_wake_seconds"]),
        _seconds(swap["wake_seconds"] / swap["wakes"] if swap["wakes"] else None),
    )


def _print_swap(console: Console, node: Document, labels: list[str]) -> None:
    rows = [
        (label, *_swap_row(use))
        for label, tenant in zip(labels, node["tenants"], strict=True)
        for use in tenant["gpus"]
        if use.get("swap")
    ]
    if rows:
        used, allowed = (_mib(node["swap_space"][f"{k}_bytes"]) for k in ("used", "allowed"))
        console.print(f"\nSwap space: {used} / {allowed} MiB. The sizes below are in MiB.")
        print_columns(console, ("TENANT", *SWAP_HEADINGS), rows, WORDS)


def print_status(node: Document) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if node["simulated"]:
        console.print("Simulated: these figures are not from a real GPU.", style="yellow")
    if node["dry_run"]:
        console.print("Dry run: nothing is enforced.", style="yellow")
    for problem in node["problems"]:
        console.print(printable(f"Problem: {problem}"), style="red")
    for gpu in node["gpus"]:
        console.print(_gpu_line(gpu), style="red" if gpu["problems"] else None)
        style = "yellow" if gpu["overbooked"] else None
        console.print(f"       {describe_sharing(gpu)}", style=style)
        if swap := gpu.get("swap"):
            sizes = (f"{_mib(swap[f'{place}_bytes'])} MiB {place}" for place in PLACES)
            console.print(f"       {', '.join(sizes)}")
        for left in gpu.get("leftovers", ()):
            line = (
                f"{left['name']} (pid {left['pid']}) has ended, but its forked workers keep its "
                f"{_mib(left['memory_bytes'])} MiB: pid {' '.join(map(str, left['worker_pids']))}"
            )
            console.print(f"       {printable(line)}", style="yellow")
        for instance in gpu["instances"] or ():
            console.print(_instance_line(gpu, instance))
    for budget in node.get("budgets", ()):
        console.print("\n".join(budget_lines(budget)))
    if not node["tenants"]:
        console.print("No tenants. Start one with `gpuwarden run --cores 30 -- COMMAND`.")
        return
    # Where all are root's, the column would only take room from the state.
    shows_owners = any(_owner(tenant) not in ("root", UNKNOWN) for tenant in node["tenants"])
    names = [full_name(tenant["name"], tenant) for tenant in node["tenants"]]
    labels = [
        name if names.count(name) == 1 else f"{name} ({tenant['id']})"
        for name, tenant in zip(names, node["tenants"], strict=True)
    ]
    rows = []
    for label, tenant in zip(labels, node["tenants"], strict=True):
        for row in _rows(tenant, all(gpu["managed"] for gpu in node["gpus"])):
            who = [label, _owner(tenant)] if shows_owners else [label]
            rows.append((*(each if row[0] else "" for each in who), *row))
    console.print()
    print_columns(console, ("TENANT", *["OWNER"] * shows_owners, *HEADINGS), rows, WORDS)
    _print_swap(console, node, labels)
    for label, tenant in zip(labels, node["tenants"], strict=True):
        if tenant.get("suspended"):
            waits = tenant["resume_obstacle"]
            rest = f", and will resume when it can: {waits}" if waits else ""
            console.print(printable(f"{label} is suspended{rest}."), style="yellow")
