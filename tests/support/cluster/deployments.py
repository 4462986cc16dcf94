"""A Deployment, which replaces each pod that fails."""

import secrets
from typing import Self

from cluster.cluster import Cluster
from cluster.pods import PODS

APPS = "/apis/apps/v1/namespaces/default"


class Deployment:
    def __init__(self, cluster: Cluster, container: dict, replicas=1, annotations=None) -> None:
        self._cluster, self.name = cluster, f"replicated-{secrets.token_hex(2)}"
        labels = {"app": self.name}
        self._selected = f"?labelSelector=app%3D{self.name}"
        template = {
            "metadata": {"labels": labels, "annotations": annotations or {}},
            "spec": {"containers": [container], "terminationGracePeriodSeconds": 1},
        }
        self._spec = {"replicas": replicas, "selector": {"matchLabels": labels}}
        self._spec["template"] = template

    def __enter__(self) -> Self:
        body = {"metadata": {"name": self.name}, "spec": self._spec}
        self._cluster.api.request("POST", f"{APPS}/deployments", body)
        return self

    def __exit__(self, *_) -> None:
        """No garbage collector runs."""
        for path in (f"{APPS}/deployments/{self.name}", f"{APPS}/replicasets", PODS):
            self._cluster.api.request("DELETE", path + self._selected)

    def pods(self) -> list[dict]:
        return self._cluster.api.get(PODS + self._selected)["items"]

    def count(self, phase: str) -> int:
        return sum(pod["status"]["phase"] == phase for pod in self.pods())

    def await_pending(self, reason: str) -> str:
        """Returns the message of that Event on one of its pods that is still Pending."""

        def message() -> str:
            events = self._cluster.api.get(f"/api/v1/events?fieldSelector=reason={reason}")["items"]
            uids = {p["metadata"]["uid"] for p in self.pods() if p["status"]["phase"] == "Pending"}
            return next((e["message"] for e in events if e["involvedObject"]["uid"] in uids), "")

        return self._cluster.await_that(message, lambda: self._cluster.kubectl("events").stdout)
