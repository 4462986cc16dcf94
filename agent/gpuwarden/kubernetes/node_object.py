"""This node as the API server last described it."""

from collections.abc import Iterable

from gpuwarden.kubernetes.pods import Document


class NodeObject:
    def __init__(self) -> None:
        self.document: Document | None = None

    def replace(self, documents: Iterable[Document]) -> None:
        self.document = next(iter(documents), None)

    def put(self, document: Document) -> None:
        self.document = document

    def remove(self, document: Document) -> None:
        self.document = None

    def label(self, key: str) -> str | None:
        labels = self.document["metadata"].get("labels") if self.document else None
        return (labels or {}).get(key)
