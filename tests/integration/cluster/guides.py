"""Runs the commands of the two guides. Each command is in one of the lists below."""

import re
import time
from contextlib import suppress

import manual
from checkout import CHECKOUT
from cluster.cluster import Cluster
from cluster.machine import PROGRAMS
from cluster.release import VALUES
from cluster.settings import NODE, kubeconfig

PAGE = "docs/guide/kubernetes.md"
NOT_RUN = {
    "podman build": "it pulls a base image, so the tests make theirs from local files",
    "podman push": "there is no registry",
}
SUBSTITUTIONS = {
    "REGISTRY": "localhost",
    "VERSION": "latest",
    "NODE": NODE,
    "--create-namespace": f"--create-namespace '{VALUES}'",
    "train.yaml": "/run/train.yaml",
    "kubernetes/examples/": "/run/",
    # The extender needs a forwarder and another image here. tests/stress/waiting_pods.py runs it.
    "extender.enabled=true": "extender.enabled=true --dry-run=server",
}
# What these print follows an earlier command by a moment.
LAGGING = ("gpuwarden status", "kubectl events")

_runnable = [one for one in manual.examples(PAGE) if not one.command.startswith(tuple(NOT_RUN))]
IN_DRA = [one for one in _runnable if "examples/dra-" in one.command]
IN_PLUGIN = [one for one in _runnable if one not in IN_DRA]
FROM_HAMI = manual.examples("docs/guide/from-hami.md")


def manifest() -> str:
    (text,) = re.findall(r"(?ms)^```yaml\n(.*?)^```", (CHECKOUT / PAGE).read_text())
    return text


def run(cluster: Cluster, first: manual.Example, *others: manual.Example) -> None:
    for example in (first, *others):
        retries = 10 if any(words in example.command for words in LAGGING) else 0
        for _ in range(retries):
            with suppress(AssertionError):
                example.check(_printed(cluster, example.command))
                break
            time.sleep(1)
        else:
            example.check(_printed(cluster, example.command))


def _printed(cluster: Cluster, command: str) -> str:
    for shown, real in SUBSTITUTIONS.items():
        command = command.replace(shown, real)
    shell = f"cd {CHECKOUT}; export PATH={PROGRAMS}:$PATH KUBECONFIG={kubeconfig('admin')}"
    return cluster.machine.run("sh", "-ec", f"{shell}; {command}").stdout
