"""Usage: torch_slice.py REPORT_FILE. Looks at the card's memory, and allocates to order.

Commands, and the report that answers each: `look GPU` (seen), `take MIB` (taken), `keep COUNT`
(kept), which frees all but the first blocks. It launches no kernel, so its context stays bare.
"""

import re
import subprocess
import sys
import traceback
from collections.abc import Callable
from typing import Any

import pynvml
import torch

from gpuwarden.bench.programs.channel import Channel

MIB = 1 << 20
SMI_TIMEOUT = 10


def smi_total(pattern: str, *arguments: str) -> float:
    command = ["nvidia-smi", *arguments]
    text = subprocess.check_output(command, text=True, timeout=SMI_TIMEOUT)
    print(text, flush=True)
    return float(re.findall(pattern, text)[0])


def nvml_total(gpu: int, version: int | None) -> float:
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(gpu)
    return float(pynvml.nvmlDeviceGetMemoryInfo(handle, version).total / MIB)


def look(gpu: int) -> dict[str, float | None]:
    """The card's size in MiB, by every route. One that fails is unknown, and loses no other."""
    query = ("--query-gpu=memory.total", "--format=csv,noheader,nounits")
    routes: dict[str, Callable[[], float]] = {
        "nvidia-smi": lambda: smi_total(r"MiB */ *(\d+)MiB", f"--id={gpu}"),
        "nvidia-smi query": lambda: smi_total(r"(?m)^ *(\d+) *$", f"--id={gpu}", *query),
        "NVML v1": lambda: nvml_total(gpu, None),
        "NVML v2": lambda: nvml_total(gpu, pynvml.nvmlMemory_v2),
        "mem_get_info": lambda: torch.cuda.mem_get_info()[1] / MIB,
        "device properties": lambda: torch.cuda.get_device_properties(0).total_memory / MIB,
    }
    totals: dict[str, float | None] = dict.fromkeys(routes)
    for name, route in routes.items():
        try:
            totals[name] = route()
        except Exception:
            traceback.print_exc()
    return totals


def take(blocks: list[Any], mib: int) -> bool:
    """Any failure but PyTorch's ordinary out-of-memory error ends the program."""
    try:
        block = torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        return False
    mark = torch.arange(1, 9, dtype=torch.uint8)
    block[-len(mark) :].copy_(mark)
    if not torch.equal(block[-len(mark) :].cpu(), mark):
        sys.exit(f"a block of {mib} MiB does not hold what was written to it")
    blocks.append(block)
    return True


def main() -> None:
    channel = Channel()
    blocks: list[Any] = []
    torch.cuda.synchronize()  # Makes the context.
    channel.greet()
    while command := channel.receive():
        match command:
            case ["look", gpu]:
                channel.report("seen", totals=look(int(gpu)))
            case ["take", mib]:
                channel.report("taken", granted=take(blocks, int(mib)))
            case ["keep", count]:
                del blocks[int(count) :]
                torch.cuda.empty_cache()
                channel.report("kept")
            case _:
                sys.exit(f"unknown command: {command}")


if __name__ == "__main__":
    main()
