"""Usage: smi_probe.py GPU PROBE...  What nvidia-smi shows a tenant, idle and then with a probe."""

import json
import re
import subprocess
import sys
import time

SETTLE_SECONDS = 2  # The agent must have seen the probe.


def smi(*flags):
    return subprocess.check_output(["nvidia-smi", f"--id={sys.argv[1]}", *flags], text=True)


def numbers(query):
    return [int(word) for word in smi(query, "--format=csv,noheader,nounits").split()]


def pids():
    table = [int(pid) for pid in re.findall(r"(\d+) +(?:C|G|C\+G) ", smi())]
    return {"table": table, "query": numbers("--query-compute-apps=pid")}


seen = {"idle": pids(), "utilisation": numbers("--query-gpu=utilization.gpu")[0]}
with subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as probe:
    probe.stdout.readline()
    time.sleep(SETTLE_SECONDS)
    print(json.dumps(seen | {"busy": pids(), "pid": probe.pid}))
    probe.communicate()
