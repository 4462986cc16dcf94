"""Counts the failed pods of Deployments that fit no card, on a real cluster with simulated ones."""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from cluster.cluster import Cluster
from cluster.deployments import Deployment
from cluster.images import build_agent_image, build_pod_images
from cluster.machine import Machine
from cluster.pods import Pods, await_running, container, hami
from cluster.release import Release
from gpuwarden.sim import SimulatedGpu

MOST_FAILED, LONGEST_START = 3, 10


def measure(cluster: Cluster, release: Release, seconds: float) -> bool:
    pods = Pods(cluster)
    big = [pods.create("big", container(hami(10, 60000))) for _ in range(2)]
    await_running(*big)
    whole = container({"nvidia.com/gpu": 1})
    with ExitStack() as stack:
        began = time.monotonic()

        def sleep_until(part: float) -> None:
            time.sleep(max(began + part * seconds - time.monotonic(), 0))

        def timed(what: str, condition) -> float:
            start = time.monotonic()
            cluster.await_that(condition, release.log)
            print(f"{what}: {(took := time.monotonic() - start):.1f} s", flush=True)
            return took

        def writes() -> int:
            return sum(each["verb"] not in ("list", "watch") for each in release.requests())

        sets = {
            "too large for a card": Deployment(cluster, container(hami(10, 30000)), replicas=5),
            "mistaken": Deployment(cluster, whole, 5, {"gpuwarden.io/memory": "plenty"}),
            "whole card": Deployment(cluster, whole),
        }
        for name, each in sets.items():
            reason = "GPURefused" if name == "mistaken" else "GPUWaiting"
            print(f"{name}: {stack.enter_context(each).await_pending(reason)}", flush=True)
        small = pods.create("small", container(hami(10, 1000)))
        starts = [timed("a small pod runs after", lambda: small.status()["phase"] == "Running")]
        small.await_running()
        sleep_until(0.3)
        release.kill(release.pod())
        sleep_until(0.6)
        before = writes()
        sleep_until(1)
        print(f"writes in the last {0.4 * seconds:.0f} s: {(written := writes() - before)}")
        print({name: each.count("Failed") for name, each in sets.items()}, "failed", flush=True)
        pods.delete(next(pod for pod in big if pod.card() != small.card()))
        starts.append(
            timed(
                "after a big pod's deletion, a waiting one runs in",
                lambda: any(each.count("Running") for each in sets.values()),
            )
        )
        time.sleep(3)
        failed = {name: each.count("Failed") for name, each in sets.items()}
        print(failed, "failed in the end")
    return max(failed.values()) <= MOST_FAILED and max(starts) <= LONGEST_START and not written


def bursts(cluster: Cluster, release: Release, seconds: float) -> bool:
    """Replicas that are bound before the agent has refused the first."""
    pods, failed = Pods(cluster), []
    other_type = {"nvidia.com/use-gputype": "V100"}
    sets = {
        "10 whole-card replicas": Deployment(cluster, container({"nvidia.com/gpu": 1}), 10),
        "2 replicas for another type": Deployment(
            cluster, container(hami(10, 1000)), 2, other_type
        ),
    }
    for name, each in sets.items():
        with each:
            time.sleep(seconds / 2)
            beside = pods.create("beside", container(hami(20, 2000)))
            time.sleep(seconds / 2)
            counts = {phase: each.count(phase) for phase in ("Running", "Pending", "Failed")}
            print(f"{name}: {counts}; a later pod is {beside.status()['phase']}", flush=True)
            failed.append(counts["Failed"])
        pods.delete_all()
        cluster.await_that(lambda each=each: not each.pods(), release.log)
    return max(failed) <= MOST_FAILED


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--bursts", action="store_true", help=bursts.__doc__)
    options = parser.parse_args()
    with closing(Machine()) as machine, tempfile.TemporaryDirectory() as folder:
        machine.boot()
        cluster = Cluster(machine)
        cluster.start([SimulatedGpu()] * 2, lambda: build_pod_images(Path(folder)))
        cluster.load(build_agent_image(Path(folder)))
        release = Release(cluster)
        release.configure()
        print("the cluster is up", flush=True)
        return not (bursts if options.bursts else measure)(cluster, release, options.seconds)


if __name__ == "__main__":
    sys.exit(main())
