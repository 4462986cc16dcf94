"""Usage: python -m ...tenant LOAD SETTINGS_JSON REPORT_FILE.

Reports `started` once its imports are done, and leaves the GPU alone until `prepare` (ready). Then
takes `arrivals SEED SECONDS...` (none), `go` (running) and `halt` (halted). The end of stdin quits.
"""

import importlib
import json
import os
import sys

from gpuwarden.bench.acceptance.tenant.loops import Load, Server
from gpuwarden.bench.acceptance.tenant.waking import wake_with_torch
from gpuwarden.bench.programs.channel import Channel
from gpuwarden.errors import UserError

# The module and the class of each load.
LOADS = {
    **dict.fromkeys(("steady", "deep", "graph"), ("driver", "Spinning")),
    "requests": ("driver", "Requests"),
    "train": ("training", "Training"),
    "tiny": ("tiny", "TinyKernels"),
    "decode": ("inference", "Decoding"),
    "infer": ("inference", "Inference"),
    "compute": ("neighbours", "Compute"),
    "bandwidth": ("neighbours", "Bandwidth"),
    "pcie": ("neighbours", "Pcie"),
    "command": ("own_command", "OwnCommand"),
}


def software() -> dict[str, str]:
    versions = {}
    if torch := sys.modules.get("torch"):
        versions["PyTorch"] = str(torch.__version__)
    if vision := sys.modules.get("torchvision"):
        versions["torchvision"] = str(vision.__version__)
    return versions


def main() -> None:
    settings, channel = {"load": sys.argv[1], **json.loads(sys.argv[2])}, Channel()
    module, name = LOADS[sys.argv[1]]
    make = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    channel.greet(software=software())
    if channel.receive() != ["prepare"]:
        return
    if "torch" in sys.modules:
        wake_with_torch()
    load: Load = make(settings)
    channel.report("ready", facts=load.facts)
    while command := channel.receive():
        match command:
            case ["arrivals", seed, *spans] if isinstance(load, Server):
                load.schedule(int(seed), [float(span) for span in spans])
            case ["go"]:
                load.run(channel)
            case ["halt"]:
                channel.report("halted", unit=load.unit, operations=load.operations)
            case _:
                sys.exit(f"unknown command: {command}")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(str(error))
    sys.stdout.flush()
    os._exit(0)  # No work is in flight, and PyTorch takes long to unload.
