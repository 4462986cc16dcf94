"""What an experiment file may say."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from gpuwarden.bench.experiment.dialects import DIALECTS
from gpuwarden.model.entitlement import Priority
from gpuwarden.model.validation import StrictModel

DEFAULT_PATHS = ("alone", "unmanaged", "gate", "pause", "mps", "mig")
OWN_PATHS = (*DEFAULT_PATHS, "gate-mps")
GATE_PATHS = ("gate", "gate-mps")
UNLIMITED_PATHS = ("alone", "unmanaged", "mig")
SERVERS = ("requests", "infer", "model")
NEIGHBOURS = ("compute", "bandwidth", "pcie")
TORCH_LOADS = ("train", "tiny", "decode", "infer")
# The keys of a tenant that only some loads take.
PARAMETERS = {
    "requests": ("rate", "tokens"),
    "infer": ("rate", "tokens", "layers", "prompt_tokens"),
    "model": ("rate", "tokens", "memory_percent", "swap"),
    "decode": ("layers", "prompt_tokens"),
    "command": ("command", "progress"),
    **dict.fromkeys(NEIGHBOURS, ("strength",)),
}
LOAD_KEYS = {key for keys in PARAMETERS.values() for key in keys}

# Each percentile, and the fewest samples of which it is not merely the largest.
PERCENTILES = {"p50": (50, 2), "p95": (95, 20), "p99": (99, 100), "p999": (99.9, 1000)}
SHARE_WINDOW = 1.0
# A share that only passes through the band at the end has not settled.
HELD_SECONDS = 0.5
AGAINST_ALONE = ("p99_amplification", "overhead", "share_error", "settling_seconds")

# The keys that hold tables, and each one's header.
HEADERS = {
    "peer": "[[peer]]",
    "experiment": "[[experiment]]",
    "tenant": "[[experiment.tenant]]",
    "threshold": "[[experiment.threshold]]",
}


def check_name(name: str) -> str:
    """Names go into file names and URLs."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}", name):
        raise ValueError("use up to 32 letters, digits, - and _, starting with a letter or digit")
    return name


Name = Annotated[str, AfterValidator(check_name)]
Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Percent = Annotated[int, Field(ge=1, le=100)]
Seconds = Annotated[float, Field(ge=0, le=3600)]
Duration = Annotated[float, Field(ge=0.2, le=3600)]
Bound = Annotated[float | None, Field(ge=0)]
Load = Literal[
    "steady", "deep", "graph", "requests", "train", "tiny", "decode", "infer", "model",
    "compute", "bandwidth", "pcie", "command",
]  # fmt: skip


class Table(StrictModel):
    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _check_lists(cls, table: object) -> object:
        """Say in TOML's terms what pydantic would call an invalid list or a missing field."""
        if not isinstance(table, dict):
            return table
        for key, field in cls.model_fields.items():
            value, header = table.get(key), HEADERS.get(key)
            if get_origin(field.annotation) is not list:
                continue
            if header and (isinstance(value, dict) or (value is None and field.is_required())):
                raise ValueError(f"begin each {key} with {header}, in double brackets")
            if not header and isinstance(value, str):
                raise ValueError(f'{key} is a list of words; write {key} = ["one", "another"]')
        return table


def check_unique(key: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{key}: '{name}' is there twice; keep one, or rename the other")


class Tenant(Table):
    name: Name
    load: Load
    cores: Percent | None = None
    priority: Literal["high", "normal", "low"] | None = None
    cores_without_priority: Percent | None = None
    rate: Annotated[float, Field(ge=0.1, le=10_000)] = 50.0
    tokens: Annotated[int, Field(ge=2, le=1024)] = 4
    layers: Annotated[int, Field(ge=1, le=128)] = 16
    prompt_tokens: Annotated[int, Field(ge=1, le=4096)] = 64
    memory_percent: Percent = 20
    swap: bool = False
    strength: Percent = 100
    command: list[Word] = Field(default_factory=list)
    progress: bool = True

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        for key in sorted((self.model_fields_set & LOAD_KEYS) - self.parameters().keys()):
            raise ValueError(f"{key} means nothing to the load '{self.load}'; remove it")
        if self.load == "command" and not self.command:
            raise ValueError('command is missing; give one, as in command = ["python", "job.py"]')
        if self.cores and self.cores_without_priority:
            raise ValueError("give cores or cores_without_priority, not both")
        return self

    @model_serializer(mode="wrap")
    def _leave_out_other_loads_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        foreign = LOAD_KEYS - self.parameters().keys()
        return {key: value for key, value in dump(self).items() if key not in foreign}

    def parameters(self) -> dict[str, object]:
        return {key: getattr(self, key) for key in PARAMETERS.get(self.load, ())}

    @property
    def serves(self) -> bool:
        return self.load in SERVERS

    @property
    def is_greedy(self) -> bool:
        """It would fill the card by itself, so its work shows the share that it got."""
        return self.progress and self.strength == 100 and not self.serves and self.load != "tiny"

    @property
    def target(self) -> int | None:
        """The work that its share is worth."""
        return self.cores if self.is_greedy else None

    @property
    def rank(self) -> int:
        return Priority(self.priority or Priority.NORMAL).rank

    def limit_on(self, path: str) -> int | None:
        if path in UNLIMITED_PATHS:
            return None
        # Only on the gate does a tenant give way to a higher one.
        return self.cores if path in GATE_PATHS else self.cores or self.cores_without_priority


class Threshold(Table):
    tenant: Name
    paths: Annotated[list[Name], Field(min_length=1)] = ["gate"]  # noqa: RUF012 - pydantic copies it
    p50_ms: Bound = None
    p95_ms: Bound = None
    p99_ms: Bound = None
    p999_ms: Bound = None
    first_token_p99_ms: Bound = None
    per_token_p99_ms: Bound = None
    p99_amplification: Bound = None
    throughput_lost: Bound = None
    overhead: Bound = None
    error_rate: Bound = None
    share_error: Bound = None
    settling_seconds: Bound = None

    @model_validator(mode="after")
    def _check_any(self) -> Self:
        if not self.bounds():
            raise ValueError("it bounds nothing; add a key such as p99_ms or share_error")
        return self

    def bounds(self) -> dict[str, float]:
        return self.model_dump(exclude={"tenant", "paths"}, exclude_none=True)


class Experiment(Table):
    name: Name
    paths: list[Name] | None = None
    rest_seconds: Seconds = 1.0
    warm_up_seconds: Seconds = 3.0
    sample_seconds: Duration = 10.0
    alone_seconds: Duration | None = None
    settling_band: Annotated[float, Field(gt=0, le=100)] = 5.0
    tenant: Annotated[list[Tenant], Field(min_length=1, max_length=16)]
    threshold: list[Threshold] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_tenants(self) -> Self:
        check_unique("tenant.name", (each.name for each in self.tenant))
        tenants = {each.name: each for each in self.tenant}
        for number, threshold in enumerate(self.threshold):
            key = f"threshold[{number}]"
            if (tenant := tenants.get(threshold.tenant)) is None:
                raise ValueError(f"{key}.tenant: use one of {', '.join(tenants)}")
            for bound in threshold.bounds():
                for need in self._unmet_needs(bound, tenant, threshold.paths):
                    raise ValueError(f"{key}.{bound} needs {need}")
        return self

    def _unmet_needs(self, bound: str, tenant: Tenant, paths: list[str]) -> Iterator[str]:
        """Why the figure is sure to be unknown, which is better heard before the run than after."""
        if not tenant.progress:
            yield "a command that prints its progress"
        if bound in ("share_error", "settling_seconds") and tenant.target is None:
            yield "a tenant with cores that is never idle"
        if bound == "overhead" and tenant.load != "tiny":
            yield "the load tiny"
        if "token" in bound and not tenant.serves:
            yield f"a load of {', '.join(SERVERS[:-1])} or {SERVERS[-1]}"
        if bound == "error_rate" and not (tenant.serves or tenant.command):
            yield f"a load of {', '.join(SERVERS)} or command"
        if bound in AGAINST_ALONE and "alone" in paths:
            yield "a path other than alone"
        shortest = SHARE_WINDOW + HELD_SECONDS
        if bound == "settling_seconds" and self.warm_up_seconds + self.sample_seconds < shortest:
            yield f"{shortest:g} s of warm-up and sample together"
        if tenant.serves:
            samples = round(tenant.rate * self.sample_seconds)
            samples *= tenant.tokens - 1 if bound.startswith("per_token") else 1
            for name, (_, least) in PERCENTILES.items():
                if name in bound.split("_") and samples < least:
                    yield f"{least} samples, and would have {samples}; raise rate or sample_seconds"


class Peer(Table):
    name: Name
    library: Word | None = None
    dialect: str | None = None
    variables: dict[Annotated[str, Field(pattern=r"^\w+$")], Word] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_dialect(self) -> Self:
        if self.name in OWN_PATHS:
            raise ValueError(f"name: '{self.name}' is a built-in path; choose another")
        if self.dialect is not None and self.dialect not in DIALECTS:
            raise ValueError(f"dialect: use one of {', '.join(DIALECTS)}, or give variables")
        if not (self.dialect or self.name in DIALECTS or self.variables):
            raise ValueError(f"give a dialect ({', '.join(DIALECTS)}) or variables")
        return self


class Suite(Table):
    """One file. Its experiments share the paths, and are otherwise independent."""

    title: str = "GPU sharing"
    paths: list[Name] = Field(default_factory=lambda: list(DEFAULT_PATHS))
    repeats: Annotated[int, Field(ge=3, le=100)] = 3
    redeploy: bool = False
    alternate: bool = False
    timeout_seconds: Annotated[float, Field(ge=1, le=3600)] = 120.0
    mig_gpu: Annotated[int, Field(ge=0)] | None = None
    peer: list[Peer] = Field(default_factory=list)
    experiment: Annotated[list[Experiment], Field(min_length=1)]

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        check_unique("paths", self.paths)
        check_unique("peer.name", (each.name for each in self.peer))
        check_unique("experiment.name", (each.name for each in self.experiment))
        lists = {"paths": self.paths}
        for outer, experiment in enumerate(self.experiment):
            lists[f"experiment[{outer}].paths"] = experiment.paths or []
            for inner, threshold in enumerate(experiment.threshold):
                lists[f"experiment[{outer}].threshold[{inner}].paths"] = threshold.paths
        known = self.known_paths()
        for key, names in lists.items():
            for name in (name for name in names if name not in known):
                raise ValueError(f"{key}: '{name}' is not one of {', '.join(known)}")
        return self

    def peers(self) -> dict[str, Peer]:
        """A dialect's name is a peer too, which lacks only its library."""
        return {name: Peer(name=name) for name in DIALECTS} | {p.name: p for p in self.peer}

    def known_paths(self) -> list[str]:
        return [*OWN_PATHS, *self.peers()]

    def paths_of(self, experiment: Experiment) -> list[str]:
        if experiment.paths is None:
            return self.paths
        return [path for path in self.paths if path in ("alone", *experiment.paths)]

    def with_libraries(self, libraries: dict[str, Path]) -> Self:
        peers = {peer.name: peer for peer in self.peer}
        for name, library in libraries.items():
            peers[name] = self.peers()[name].model_copy(update={"library": str(library)})
        return self.model_copy(update={"peer": list(peers.values())})

    def with_paths(self, paths: Iterable[str]) -> Self:
        """Every figure is compared with the run alone, so that is never left out."""
        return self.model_copy(update={"paths": list(dict.fromkeys(["alone", *paths]))})
