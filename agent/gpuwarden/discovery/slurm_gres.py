"""Reads Slurm's generic resources (GRES): what part of a card a job has, and what that allows."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction

from gpuwarden.model.limits import Limits

# As in shard:2(IDX:1) and shard:a100:2(0/4,2/4). A missing type may be written "(null)".
_SHARDS = re.compile(r"(?:^|,)shard:(?:(?:\(null\)|[^:,(]+):)?(\d+)\(([^)]*)\)")
_OF_CARD = re.compile(r"(\d+)/(\d+)")


class SlurmSilentError(Exception):
    """Slurm did not answer, or not in a way that can be read."""


def limits_of(part: Fraction | None) -> Limits:
    """Rounded down, so that the jobs of a full card fit it. None is a job with no GPU."""
    if part is None:
        return Limits()
    if part == 1:
        return Limits(cores=100, ceiling=100, memory="100%")
    return Limits(cores=max(int(part * 100), 1), memory=f"{max(int(part * 10_000), 1) / 100}%")


def needs_card_sizes(gres: str) -> bool:
    """Until 23.11, a job's record does not say how many shards its card has."""
    return any(detail.startswith("IDX:") for _, detail in _SHARDS.findall(gres))


def part_of_card(gres: str, card_sizes: Sequence[int] = ()) -> Fraction | None:
    """`gres` is what a job has on one node. With parts of several cards, this is the largest."""
    parts = [Fraction(1)] if re.search(r"(?:^|,)gpu[:(]", gres) else []
    for count, detail in _SHARDS.findall(gres):
        if detail.startswith("IDX:"):
            sizes = (card_sizes[n] for n in _numbers(detail) if n < len(card_sizes))
            parts += [min(Fraction(int(count), size), Fraction(1)) for size in sizes if size]
        else:
            parts += [Fraction(int(n), int(of)) for n, of in _OF_CARD.findall(detail) if int(n)]
    if not parts and re.search(r"(?:^|,)shard[:(]", gres):
        raise SlurmSilentError(f"Slurm names no card for {gres}")
    return max(parts, default=None)


def shard_lines(gres_conf: str) -> Iterator[dict[str, str]]:
    """The lines that give a card its own count of shards, with their keys in lower case."""
    for line in gres_conf.splitlines():
        pairs = re.findall(r"(\w+)=(\S+)", line.partition("#")[0])
        settings = {key.lower(): value for key, value in pairs}
        if settings.get("name") == "shard" and "file" in settings:
            yield settings


def card_sizes(node: str, lines: Sequence[dict[str, str]]) -> list[int]:
    """The shards of each card, from `scontrol show node` and this node's `shard_lines`."""
    gres = re.search(r"(?m)^ +Gres=(\S*)", node)
    cards, shards = (
        sum(map(int, re.findall(rf"(?:^|,){name}:(?:[^:,(]+:)?(\d+)", gres[1] if gres else "")))
        for name in ("gpu", "shard")
    )
    if lines:
        by_device = {
            device: int(count) // len(devices)
            for line in lines
            if (count := line.get("count", "")).isdecimal()
            and (devices := _numbers(line["file"].partition("/dev/nvidia")[2]))
            for device in devices
        }
        sizes = [by_device[device] for device in sorted(by_device)]
    else:  # Slurm spreads them evenly, and gives the remainder to the last cards.
        sizes = [(shards + card) // cards for card in range(cards)]
    if len(sizes) != cards or sum(sizes) != shards:
        raise SlurmSilentError(
            f"gres.conf does not spread this node's {shards} shards over its {cards} GPUs; "
            "give every GPU a Count and a File, or leave out File"
        )
    return sizes


def _numbers(ranges: str) -> list[int]:
    spans = re.findall(r"(\d+)(?:-(\d+))?", ranges)
    return [n for first, last in spans for n in range(int(first), int(last or first) + 1)]
