"""The agent's settings: a TOML file, overridden by GPUWARDEN_* variables."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import (
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from gpuwarden.config.files import read_toml
from gpuwarden.config.sections import (
    ApiSettings,
    ContainerSettings,
    ControlSettings,
    InfluxSettings,
    KubernetesSettings,
    NodeSettings,
    PrometheusSettings,
    TelemetrySettings,
    WebhookSettings,
)
from gpuwarden.discovery.operator_limits import OperatorLimits
from gpuwarden.discovery.people import People
from gpuwarden.discovery.rules import Rule
from gpuwarden.discovery.slurm_shards import SlurmSettings
from gpuwarden.errors import BadInputError
from gpuwarden.gpu.dcgm import DcgmSettings
from gpuwarden.model.budget import Budget, UserRule
from gpuwarden.model.gpu_settings import GpuConfig, GpuRule, GpuSettings, combine_gpu
from gpuwarden.model.limits import Limits
from gpuwarden.model.validation import explain
from gpuwarden.text import printable

MOST_NAMED, LONGEST_NAMED = 20, 60
# Not every section, since Kubernetes sets GPUWARDEN_API_PORT for a service called gpuwarden-api.
_MISSPELT_VARIABLE = re.compile(
    r"(GPUWARDEN_(?:DEFAULT|CONTROL|GPUS|USERS|INFLUXDB(?=_(?:URL|TOKEN|BUCKET|ORG))"
    r"|WEBHOOK(?=_(?:URL|KINDS))))"
    r"_([^_].*)"
)


def _drop_unknown(table: object, model: Any, path: str) -> Iterator[str]:
    """Removes the keys that the model lacks, at any depth, and yields their names."""
    if isinstance(table, dict) and hasattr(model, "model_fields"):
        for key in list(table):
            if field := model.model_fields.get(key):
                yield from _drop_unknown(table[key], field.annotation, f"{path}.{key}")
            else:
                del table[key]
                yield f"{path}.{printable(key[:LONGEST_NAMED])}"


def _listed(keys: Sequence[str]) -> str:
    more = f" and {len(keys) - MOST_NAMED} more" if len(keys) > MOST_NAMED else ""
    return ", ".join(keys[:MOST_NAMED]) + more


class Config(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="GPUWARDEN_", env_nested_delimiter="__", extra="forbid", frozen=True
    )

    api: ApiSettings = ApiSettings()
    containers: ContainerSettings = ContainerSettings()
    control: ControlSettings = ControlSettings()
    dcgm: DcgmSettings = DcgmSettings()
    default: Limits = Limits()
    gpu: list[GpuRule] = Field(default_factory=list)
    gpus: GpuSettings = GpuSettings()
    influxdb: InfluxSettings = InfluxSettings()
    kubernetes: KubernetesSettings = KubernetesSettings()
    node: NodeSettings = NodeSettings()
    prometheus: PrometheusSettings = PrometheusSettings()
    slurm: SlurmSettings = SlurmSettings()
    telemetry: TelemetrySettings = TelemetrySettings()
    tenant: list[Rule] = Field(default_factory=list)
    user: list[UserRule] = Field(default_factory=list)
    users: Budget | None = None
    webhook: WebhookSettings = WebhookSettings()
    _ignored_keys: tuple[str, ...] = ()

    @model_validator(mode="wrap")
    @classmethod
    def _ignore_unknown_tuning(
        cls, document: dict[str, Any], validate: ModelWrapValidatorHandler[Self]
    ) -> Self:
        """Tuning keys come and go with releases, and no limit is lost with one."""
        ignored = tuple(_drop_unknown(document.get("control"), ControlSettings, "control"))
        config = validate(document)
        config._ignored_keys = ignored
        return config

    @model_validator(mode="after")
    def _check_gpus(self) -> Self:
        rules = {f"gpu[{number}]": rule for number, rule in enumerate(self.gpu)}
        for key, own in {"gpus": self.gpus, **rules}.items():
            try:
                combine_gpu(("config", self.gpus), ("config", own)).check()
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
        return self

    def ignored(self) -> str | None:
        """Names the keys that have no effect, if there are any."""
        kinds = {
            "unknown tuning keys are ignored": self._ignored_keys,
            "these never act, since no idle_after applies with them": self._untimed_actions(),
        }
        return "; ".join(f"{why}: {_listed(keys)}" for why, keys in kinds.items() if keys) or None

    def _untimed_actions(self) -> list[str]:
        """No error, since `gpuwarden set` can still give a tenant the time."""
        everyone = {"default": self.default, "users": self.users or Budget()}
        people = {f"user[{number}]": rule for number, rule in enumerate(self.user)}
        tenants = {f"tenant[{number}]": rule for number, rule in enumerate(self.tenant)}
        # A section merges with every other, except the rules of its own kind.
        found = []
        for kind, others in (
            (everyone, everyone | people | tenants),
            (people, everyone | tenants),
            (tenants, everyone | people),
        ):
            if not any(each.idle_after for each in others.values()):
                found += [
                    f"{name}.on_idle"
                    for name, each in kind.items()
                    if each.on_idle not in (None, "warn") and not each.idle_after
                ]
        return found

    def operator_limits(self) -> OperatorLimits:
        return OperatorLimits(self.tenant, self.default, People(self.users, self.user), self.slurm)

    def gpu_config(self) -> GpuConfig:
        return GpuConfig(self.gpus, self.gpu)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


def _keys_beside(location: tuple[int | str, ...]) -> str:
    """The keys of the table that holds this one."""
    model: Any = Config
    for part in location[:-1]:
        if isinstance(part, str):
            model = model.model_fields[part].annotation
            model = next(iter(get_args(model)), model)  # What a list holds, or an optional table.
    return ", ".join(model.model_fields)


def _refusal(error: ValidationError, path: Path | None) -> str:
    problems, message = error.errors(), explain(error)
    if all(
        p["type"] == "extra_forbidden" and p["loc"][:-1] == problems[0]["loc"][:-1]
        for p in problems
    ):
        message += f"; use {_keys_beside(problems[0]['loc'])}"
    # A problem with no location is between sections, so any of them may be the cause.
    sections = {key for p in problems for key in p["loc"][:1] or Config.model_fields}
    names = {f"GPUWARDEN_{section}".upper() for section in sections}
    variables = sorted(name for name in os.environ if name.upper().partition("__")[0] in names)
    if not variables:
        return f"{path}: {message}"
    return f"{message} (in {' or '.join([str(path), *variables] if path else variables)})"


def load_config(path: Path | None) -> Config:
    document = read_toml(path) if path else {}
    # Checked here because pydantic-settings would take a key such as _env_file as an option.
    for key in document.keys() - Config.model_fields.keys():
        raise BadInputError(f"{path}: {key}: unknown key; use {', '.join(Config.model_fields)}")
    if isinstance(document.get("tenant"), dict):
        raise BadInputError(f"{path}: tenant: write [[tenant]], with two brackets, over each rule")
    if isinstance(document.get("gpu"), dict) or isinstance(document.get("gpus"), list):
        raise BadInputError(f"{path}: write [gpus] for all cards, or [[gpu]] over each one")
    everyone = document.get("users")
    if isinstance(document.get("user"), dict) or isinstance(everyone, list):
        raise BadInputError(f"{path}: write [users] for everyone, or [[user]] over each rule")
    for key, value in everyone.items() if isinstance(everyone, dict) else ():
        if key in ("name", "group") or isinstance(value, dict):
            raise BadInputError(
                f"{path}: users.{printable(key[:LONGEST_NAMED])}: [users] is for everyone; "
                "for some people, write [[user]] with a name or a group"
            )
    for name in os.environ:
        if name.startswith("GPUWARDEN_USER__"):
            raise BadInputError(f"{name} is not a setting; write GPUWARDEN_USERS__ for everyone")
        if match := _MISSPELT_VARIABLE.fullmatch(name):
            raise BadInputError(f"{name} is not a setting; write {match[1]}__{match[2]}")
        section, nested, _ = name.removeprefix("GPUWARDEN_").partition("__")
        if nested and name.startswith("GPUWARDEN_") and section.lower() not in Config.model_fields:
            raise BadInputError(f"{name}: unknown section; use {', '.join(Config.model_fields)}")
    try:
        config = Config(**document)
    except ValidationError as error:
        raise BadInputError(_refusal(error, path)) from None
    except SettingsError as error:
        raise BadInputError(f"{error} (in GPUWARDEN_* variables)") from None
    if config.api.port is not None:
        config.api.bearer_tokens()
    return config
