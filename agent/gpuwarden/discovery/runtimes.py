"""Asks a container's runtime for its name, labels and environment."""

import asyncio
import json
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import aiohttp

from gpuwarden.discovery.layouts import CONTAINERD_TASKS, Place
from gpuwarden.discovery.podman_files.reader import read_config
from gpuwarden.host.peers import credentials

PATIENCE = 10.0
LARGEST_ANSWER = 4 << 20
_DEVICE = re.compile(r"/dev/nvidia\d+|nvidia\.com/gpu=.+")
# Where each Kubernetes runtime puts the pod's name, and the container's.
_POD_KEYS = (
    ("io.kubernetes.pod.name", "io.kubernetes.container.name"),
    ("io.kubernetes.cri.sandbox-name", "io.kubernetes.cri.container-name"),
)
_NAMESPACE_KEYS = ("io.kubernetes.pod.namespace", "io.kubernetes.cri.sandbox-namespace")

Document = dict[str, Any]


class RuntimeSilentError(Exception):
    """The message says why, and never quotes the runtime's answer, which can hold secrets."""


@dataclass(frozen=True)
class Spec:
    """As the container was created. Its processes can change their own environment at will."""

    name: str
    labels: Mapping[str, str]
    environment: Mapping[str, str]
    devices: tuple[str, ...] = ()  # its GPUs by index, UUID or device file, if it lists them

    def name_in_pod(self, place: Place) -> str | None:
        """By the key that its own runtime sets. The other could be the pod's own annotation."""
        return self.labels.get(_POD_KEYS[place.runtime == "containerd"][1])

    def namespace_of_pod(self, place: Place) -> str | None:
        return self.labels.get(_NAMESPACE_KEYS[place.runtime == "containerd"])


def api_socket(place: Place, run: Path) -> Path:
    folder = run if place.user is None else run / f"user/{place.user}"
    return folder / ("docker.sock" if place.runtime == "docker" else "podman/podman.sock")


async def inspect(place: Place, run: Path) -> Spec:
    try:
        async with asyncio.timeout(PATIENCE):
            return await _inspect(place, run)
    except TimeoutError:
        raise RuntimeSilentError(f"{place.runtime} did not answer in {PATIENCE:g} s") from None
    except OSError as error:
        raise RuntimeSilentError(f"{place.runtime} cannot be asked: {error}") from None
    except (
        aiohttp.ClientError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ):
        raise RuntimeSilentError(f"{place.runtime} gave an answer that cannot be read") from None


async def _inspect(place: Place, run: Path) -> Spec:
    if place.runtime == "containerd":
        return await _from_containerd(place, run)
    if place.runtime == "cri-o":
        config = run / f"containers/storage/overlay-containers/{place.id}/userdata/config.json"
        spec = json.loads(await asyncio.to_thread(config.read_bytes))
        labels = json.loads(spec["annotations"].get("io.kubernetes.cri-o.Labels", "{}"))
        return _from_oci(place, spec, labels)
    # Before Podman 5, only its own form of the answer has a container's annotations.
    path = f"{'/v3.0.0/libpod' * (place.runtime == 'podman')}/containers/{place.id}/json"
    try:
        return _from_docker(await get_json(api_socket(place, run), path, place.user))
    except aiohttp.ClientConnectorError:
        if place.runtime != "podman":
            raise RuntimeSilentError(f"nothing answers at {api_socket(place, run)}") from None
    if place.user is not None:
        return await _from_podmans_files(place, place.user)
    try:
        output = await _output("podman", "container", "inspect", place.id)
    except RuntimeSilentError as error:  # As under the service, whose sandbox is read-only.
        raise RuntimeSilentError(f"{error}, and podman.socket is off") from None
    return _from_docker(json.loads(output)[0])


async def _from_podmans_files(place: Place, user: int) -> Spec:
    if (config := await read_config(place, user)) is None:
        raise RuntimeSilentError(
            f"the Podman of uid {user} has no database that can be read, and its socket is off: "
            "that user can run `systemctl --user enable --now podman.socket`"
        )
    spec = _from_oci(place, config["spec"], config.get("labels") or {})
    # Without root, a device is given by a mount.
    mounts = (mount.get("source") or "" for mount in config["spec"].get("mounts") or ())
    devices = spec.devices + _devices([*mounts, *(config.get("cdiDevices") or ())])
    return replace(spec, name=str(config["name"]), devices=devices)


async def _read_all(stream: aiohttp.StreamReader | asyncio.StreamReader) -> bytes:
    answer = b""
    while chunk := await stream.read(1 << 16):
        answer += chunk
        if len(answer) > LARGEST_ANSWER:
            raise RuntimeSilentError(f"its description is over {LARGEST_ANSWER >> 20} MiB")
    return answer


class _UsersConnector(aiohttp.UnixConnector):
    """A user's path can be a link to another's runtime, which would answer the agent."""

    def __init__(self, path: str, user: int) -> None:
        super().__init__(path)
        self._user = user

    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        connection = await super().connect(*arguments, **options)
        transport = connection.transport
        if not transport or credentials(transport.get_extra_info("socket"))[0] != self._user:
            connection.close()
            raise RuntimeSilentError(f"{self.path} is not served by uid {self._user}")
        return connection


async def get_json(socket: Path, path: str, user: int | None = None) -> Any:
    """Nothing is sent to a user's socket unless that user serves it."""
    connector = _UsersConnector(str(socket), user) if user else aiohttp.UnixConnector(str(socket))
    async with (
        aiohttp.ClientSession(connector=connector, auto_decompress=False) as session,
        session.get(f"http://localhost{path}", allow_redirects=False) as response,
    ):
        if response.status != 200:
            raise RuntimeSilentError(f"{socket} answered with status {response.status}")
        return json.loads(await _read_all(response.content))


async def _output(program: str, *arguments: str) -> bytes:
    if not (path := shutil.which(program)):
        raise RuntimeSilentError(f"`{program}` is not on the agent's PATH")
    quiet, pipe = asyncio.subprocess.DEVNULL, asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        path, *arguments, stdin=quiet, stdout=pipe, stderr=quiet
    )
    try:
        assert child.stdout
        output = await _read_all(child.stdout)
        if code := await child.wait():
            raise RuntimeSilentError(f"`{program} {' '.join(arguments)}` exited with {code}")
        return output
    finally:
        with suppress(ProcessLookupError):
            child.kill()


async def from_bundle(place: Place, run: Path) -> Spec:
    """For an agent in a pod, which has no `ctr`. A bundle lacks only containerd's labels."""
    config = run / CONTAINERD_TASKS / place.namespace / place.id / "config.json"
    if place.runtime == "containerd":
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            return _from_oci(place, json.loads(await asyncio.to_thread(config.read_bytes)), {})
    return await inspect(place, run)


async def _from_containerd(place: Place, run: Path) -> Spec:
    address = f"--address={run}/containerd/containerd.sock"
    info = json.loads(
        await _output(
            "ctr", address, f"--namespace={place.namespace}", "containers", "info", place.id
        )
    )
    return _from_oci(place, info["Spec"], info.get("Labels") or {})


def _variables(entries: Iterable[str] | None) -> dict[str, str]:
    return {name: value for name, _, value in (entry.partition("=") for entry in entries or ())}


def _texts(labels: Document | None) -> dict[str, str]:
    return {key: str(value) for key, value in (labels or {}).items()}


def _name(labels: Mapping[str, str], own: str) -> str:
    pods = (
        f"{labels[pod]}/{labels[name]}" for pod, name in _POD_KEYS if {pod, name} <= labels.keys()
    )
    return next(pods, None) or labels.get("nerdctl/name") or own


def _devices(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(name.removeprefix("nvidia.com/gpu=") for name in names if _DEVICE.fullmatch(name))


def _from_oci(place: Place, spec: Document, labels: Document) -> Spec:
    merged = _texts(spec.get("annotations")) | _texts(labels)
    devices = _devices(device["path"] for device in spec.get("linux", {}).get("devices") or ())
    return Spec(_name(merged, place.id), merged, _variables(spec["process"].get("env")), devices)


def _from_docker(document: Document) -> Spec:
    config, host = document["Config"], document.get("HostConfig") or {}
    labels = _texts(host.get("Annotations") or config.get("Annotations")) | _texts(
        config.get("Labels")
    )
    devices = _devices(device["PathOnHost"] for device in host.get("Devices") or ())
    for request in host.get("DeviceRequests") or ():
        asked = request.get("DeviceIDs") or map(str, range(min(request.get("Count") or 0, 64)))
        devices += _devices(asked) if request.get("Driver") == "cdi" else tuple(map(str, asked))
    name = document["Name"].removeprefix("/")
    return Spec(name, labels, _variables(config.get("Env")), devices)
