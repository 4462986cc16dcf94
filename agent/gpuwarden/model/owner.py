"""Whose a tenant is."""

from gpuwarden.model.validation import StrictModel


class Owner(StrictModel):
    """An account, or a pod's namespace. Compare owners by `key`, since a name can come late."""

    uid: int | None = None  # None for a namespace
    name: str

    @property
    def key(self) -> str:
        return f"namespace:{self.name}" if self.uid is None else f"uid:{self.uid}"
