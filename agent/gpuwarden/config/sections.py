"""The sections of the config that no other package declares."""

import grp
import ssl
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import SplitResult, urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    field_validator,
    model_validator,
)

from gpuwarden.config.files import read_text
from gpuwarden.control.tuning import Gains, Tuning
from gpuwarden.discovery.dialects import DialectSettings
from gpuwarden.errors import BadInputError
from gpuwarden.model.event import EventKind
from gpuwarden.model.keys import TENANTS_KEYS
from gpuwarden.model.units import one_of, parse_size
from gpuwarden.model.validation import Name, StrictModel

SHORTEST_TOKEN = 16
_DEFAULTS = Tuning()


def _check_host(host: str) -> str:
    try:
        host.encode("idna")
    except UnicodeError:
        raise ValueError("not a host name or an address") from None
    return host


Host = Annotated[str, AfterValidator(_check_host)]
Port = Annotated[int, Field(ge=1, le=65535)]
Gain = Annotated[float, Field(ge=0, le=10)]


class GateSettings(StrictModel):
    kp: Gain = _DEFAULTS.gate.kp
    ki: Gain = _DEFAULTS.gate.ki
    kd: Gain = _DEFAULTS.gate.kd
    burst_ms: Annotated[float, Field(ge=0, le=2000)] = 250


class PauseSettings(StrictModel):
    kp: Gain = _DEFAULTS.pause.kp
    ki: Gain = _DEFAULTS.pause.ki
    kd: Gain = _DEFAULTS.pause.kd
    longest_stop_seconds: Annotated[float, Field(ge=0.2, le=60)] = 5


class MemorySettings(StrictModel):
    overhead_allowance_mib: Annotated[int, Field(ge=64, le=1 << 20)] = 2048


def _check_swap_space(text: object) -> str:
    return "0" if str(text).strip() == "0" else str(parse_size(text))


class NodeSettings(StrictModel):
    swap_space: Annotated[str, BeforeValidator(_check_swap_space)] = "50%"

    def swap_bytes(self, host_bytes: int) -> int:
        """A percentage is of the host's memory."""
        return 0 if self.swap_space == "0" else parse_size(self.swap_space).on_card(host_bytes) or 0


class ControlSettings(StrictModel):
    gate: GateSettings = GateSettings()
    pause: PauseSettings = PauseSettings()
    memory: MemorySettings = MemorySettings()

    def tuning(self) -> Tuning:
        gate, pause = (Gains(part.kp, part.ki, part.kd) for part in (self.gate, self.pause))
        return Tuning(gate, pause)


class ContainerSettings(DialectSettings):
    run_folder: Path = Path("/run")


def _bearer_token(key: str, secret: SecretStr | None, file: Path | None) -> str | None:
    token = None if secret is None else secret.get_secret_value()
    if file:
        key += "_file"
        try:
            token = read_text(file).strip()
        except BadInputError as error:
            raise BadInputError(f"{key}: {error}") from None
    if token is not None and len(token) < SHORTEST_TOKEN:
        raise BadInputError(f"{key}: the token needs at least {SHORTEST_TOKEN} characters")
    return token


class ApiSettings(StrictModel):
    group: str | None = None
    host: Host = "127.0.0.1"
    port: Port | None = None
    token: SecretStr | None = None
    token_file: Path | None = None
    read_token: SecretStr | None = None
    read_token_file: Path | None = None
    tls_certificate: Path | None = None
    tls_key: Path | None = None

    @field_validator("group")
    @classmethod
    def _check_group(cls, group: str | None) -> str | None:
        try:
            return group and grp.getgrnam(group).gr_name
        except KeyError:
            raise ValueError(f"there is no group {group!r}; create it") from None

    @model_validator(mode="after")
    def _check_tcp(self) -> Self:
        reads = [each for each in (self.read_token, self.read_token_file) if each is not None]
        changes = [each for each in (self.token, self.token_file) if each is not None]
        if len(reads) > 1:
            raise ValueError("give read_token or read_token_file, not both")
        if self.port is not None and (len(changes) > 1 or not (changes or reads)):
            raise ValueError(
                "port needs exactly one of token and token_file, or only a read_token_file"
            )
        if (self.tls_certificate is None) != (self.tls_key is None):
            raise ValueError("tls_certificate and tls_key go together")
        return self

    def tls_context(self) -> ssl.SSLContext | None:
        if self.tls_certificate is None:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.tls_certificate, self.tls_key, password="")
        except OSError as error:
            raise BadInputError(
                f"api.tls_certificate and api.tls_key cannot be used: {error}"
            ) from None
        return context

    def bearer_tokens(self) -> tuple[str | None, str | None]:
        """The token that may do everything, and the one that may only read."""
        full = _bearer_token("api.token", self.token, self.token_file)
        read = _bearer_token("api.read_token", self.read_token, self.read_token_file)
        if read and read == full:
            raise BadInputError("api.read_token: it must differ from the token that changes limits")
        return full, read


class TelemetrySettings(StrictModel):
    node: Name | None = None
    interval_seconds: Annotated[float, Field(ge=0.2, le=60)] = 1
    history_seconds: Annotated[float, Field(ge=60, le=3600)] = 300


class PrometheusSettings(StrictModel):
    host: Host = "127.0.0.1"
    port: Port | None = None
    hami_names: bool = False


def _split_url(url: str) -> SplitResult | None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # Its message may quote a password.
        return None
    return parts if usable and url.isprintable() and " " not in url else None


class InfluxSettings(StrictModel):
    url: str | None = None
    api: Literal["auto", "v2", "v1"] = "auto"
    bucket: Name = "gpuwarden"
    org: str = ""
    token: SecretStr | None = None
    token_file: Path | None = None
    ca_file: Path | None = None
    flush_seconds: Annotated[float, Field(ge=0.1, le=60)] = 1
    timeout_seconds: Annotated[float, Field(ge=0.5, le=300)] = 10
    spool_mib: Annotated[int, Field(ge=0, le=1 << 20)] = 256

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        if not (parts := _split_url(url)):
            raise ValueError("must be like http://localhost:8086")
        if "@" in url or parts.query or parts.fragment:
            raise ValueError("must not hold a password or a query; use token or token_file")
        return url.rstrip("/")

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if self.token is not None and self.token_file is not None:
            raise ValueError("give token or token_file, not both")
        if self.url is None and self.model_fields_set - {"url", "token", "token_file"}:
            raise ValueError("url is missing, so nothing would be written")
        return self

    def read_token(self) -> str:
        """Afresh each time, so that a token can be replaced without a restart."""
        if self.token_file is None:
            return self.token.get_secret_value().strip() if self.token else ""
        try:
            return read_text(self.token_file).strip()
        except BadInputError as error:
            raise OSError(f"influxdb.token_file: {error}") from None

    def check_files(self) -> None:
        """Not for the agent, to which these are an outage: limits must not wait on telemetry."""
        try:
            if not self.read_token().isprintable():
                raise BadInputError("influxdb: the token must be one line of text")
        except OSError as error:
            raise BadInputError(str(error)) from None
        try:
            if self.ca_file:
                ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise BadInputError(f"influxdb.ca_file cannot be used: {error}") from None


def _webhook_url(url: str) -> SplitResult:
    parts = _split_url(url)
    if not parts or not url.isascii() or "@" in parts.netloc:
        raise ValueError("must be like https://chat.example.com/hooks/KEY, with no user name")
    return parts


class WebhookSettings(StrictModel):
    """Whoever knows the URL can post to it, so no message quotes any part of it."""

    url: SecretStr | None = None
    url_file: Path | None = None
    kinds: Annotated[tuple[EventKind, ...], Field(min_length=1)] | None = None
    timeout_seconds: Annotated[float, Field(ge=0.5, le=60)] = 10

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None:
            url = SecretStr(url.get_secret_value().strip())  # A Secret often ends in a newline.
            _webhook_url(url.get_secret_value())
        return url

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if self.model_fields_set and (self.url is None) == (self.url_file is None):
            raise ValueError("give exactly one of url and url_file")
        if ":/" in str(self.url_file):
            raise ValueError("url_file is the path of a file; a URL goes under url")
        return self

    def read_url(self) -> SplitResult | None:
        """Afresh each time, so that the file can be replaced without a restart."""
        if self.url_file is None:
            return _webhook_url(self.url.get_secret_value()) if self.url else None
        try:
            return _webhook_url(read_text(self.url_file).strip())
        except (BadInputError, ValueError) as error:
            raise BadInputError(f"webhook.url_file: {error}") from None


class KubernetesSettings(StrictModel):
    mode: Literal["off", "plugin", "follow", "dra"] = "off"
    node: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]{0,252}$")] | None = None
    kubeconfig: Path | None = None
    placement: Literal["binpack", "spread"] = "binpack"
    replicas: Annotated[int, Field(ge=1, le=1024)] = 64
    dialects: tuple[Literal["hami", "volcano", "huawei"], ...] = ("hami", "volcano", "huawei")
    allow_raising: tuple[Annotated[str, AfterValidator(one_of(*TENANTS_KEYS).parse)], ...] = ()
    follow_mig_label: bool = False
    handover: Literal["auto", "variable", "volume-mounts", "cdi", "device-files"] = "auto"
    cdi_kind: Annotated[str, Field(pattern=r"^[A-Za-z0-9.-]+/[\w.-]+$")] = "nvidia.com/gpu"
    # Those that NVIDIA's device plugin takes for a program's own errors.
    ignored_xids: tuple[Annotated[int, Field(ge=1)], ...] = (13, 31, 43, 45, 68, 109)
    plugin_folder: Path = Path("/var/lib/kubelet/device-plugins")
    pod_resources_socket: Path = Path("/var/lib/kubelet/pod-resources/kubelet.sock")
    registry_folder: Path = Path("/var/lib/kubelet/plugins_registry")
    cdi_folder: Path = Path("/var/run/cdi")

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if self.mode == "plugin" and not self.dialects:
            raise ValueError("dialects is empty, so the plugin would offer nothing")
        if self.mode == "off" and self.follow_mig_label:
            raise ValueError("follow_mig_label needs a mode; set it to plugin, follow or dra")
        return self
