"""Usage: allocator.py BYTES REPORT_FILE. Makes a CUDA context, and allocates on a line of stdin."""

import ctypes
import json
import os
import sys
import time
from pathlib import Path


def main() -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    reports = Path(sys.argv[2]).open("a")  # noqa: SIM115 - open until the process is killed

    def call(function: str, *arguments: object) -> None:
        if status := getattr(driver, function)(*arguments):
            sys.exit(f"{function} failed with CUDA error {status}")

    def report(event: str) -> None:
        message = {"event": event, "pid": os.getpid(), "time": time.monotonic()}
        print(json.dumps(message), file=reports, flush=True)

    device, context, address = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    report("started")
    if sys.stdin.readline():
        report("allocating")
        call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(int(sys.argv[1])))
        report("allocated")
        sys.stdin.read()


if __name__ == "__main__":
    main()
