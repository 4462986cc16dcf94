"""Usage: compiled.py COMPILER SOURCE ARGUMENT... REPORT_FILE. Builds a program and becomes it."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

FLAGS = {
    ".c": ["-O2", "-ldl"],
    ".cu": ["-O2", "-arch=native", "--default-stream", "per-thread"],
}
BUILD_TIMEOUT = 60


def main() -> None:
    compiler, name, *arguments = sys.argv[1:]
    source = Path(__file__).with_name(name)
    binary = Path(arguments[-1]).with_name(source.stem)
    with binary.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Several workers run one binary; the first builds it.
        if not binary.exists():
            command = [compiler, str(source), "-o", str(binary), *FLAGS[source.suffix]]
            without_shim = {**os.environ, "LD_PRELOAD": ""}
            subprocess.run(command, env=without_shim, timeout=BUILD_TIMEOUT, check=True)
    os.execv(binary, [str(binary), *arguments])


if __name__ == "__main__":
    main()
