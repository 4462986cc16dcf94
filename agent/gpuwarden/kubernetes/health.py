"""Says when a link to the cluster is lost, and when it is back."""

from gpuwarden.node.node import Node


class Link:
    def __init__(self, node: Node, name: str) -> None:
        self._node, self._name = node, name

    def failed(self, cause: str) -> None:
        if self._name not in self._node.problems:
            self._node.services.events.record("kubernetes_problem", f"{self._name}: {cause}")
        self._node.problems[self._name] = f"{self._name}: {cause}"

    def works(self) -> None:
        if self._node.problems.pop(self._name, None):
            self._node.services.events.record("kubernetes_recovered", f"{self._name} works again")
