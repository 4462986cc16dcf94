"""The few messages of the kubelet's gRPC APIs that the agent uses, built with no generated code.

Only field numbers and types go on the wire, so the names are ours, and unused fields are left out.
A map travels as a list of pairs.
"""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

VERSION = "v1beta1"
PLUGIN_SERVICE = "v1beta1.DevicePlugin"
REGISTER = "/v1beta1.Registration/Register"
LIST_PODS = "/v1.PodResourcesLister/List"
LARGEST_MESSAGE = 16 << 20

Message = Any

# Each field is "number name type", and a * before the type makes it a list.
_MESSAGES = {
    "Empty": (),
    "Options": ("2 has_preferences bool",),
    "Registration": (
        "1 version string",
        "2 socket_name string",
        "3 resource string",
        "4 options Options",
    ),
    "Device": ("1 id string", "2 health string"),
    "Devices": ("1 devices *Device",),
    "Ids": ("1 ids *string",),
    "IdLists": ("1 containers *Ids",),  # what Allocate is asked, and a preference's answer
    "Choice": ("1 available *string", "2 required *string", "3 count int32"),
    "Choices": ("1 containers *Choice",),
    "Pair": ("1 key string", "2 value string"),
    "Mount": ("1 inside string", "2 on_host string", "3 read_only bool"),
    "DeviceFile": ("1 inside string", "2 on_host string", "3 permissions string"),
    "Allocation": ("1 variables *Pair", "2 mounts *Mount", "3 files *DeviceFile"),
    "Allocations": ("1 containers *Allocation",),
    "Held": ("1 resource string", "2 ids *string"),
    "ListedContainer": ("1 name string", "2 held *Held"),
    "ListedPod": ("1 name string", "2 namespace string", "3 containers *ListedContainer"),
    "Listing": ("1 pods *ListedPod",),
}


def _build() -> SimpleNamespace:
    kinds = descriptor_pb2.FieldDescriptorProto
    scalars = {"string": kinds.TYPE_STRING, "bool": kinds.TYPE_BOOL, "int32": kinds.TYPE_INT32}
    file = descriptor_pb2.FileDescriptorProto(name="kubelet.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field, kind in map(str.split, fields):
            label = kinds.LABEL_REPEATED if kind.startswith("*") else kinds.LABEL_OPTIONAL
            added, kind = (
                message.field.add(name=field, number=int(number), label=label),
                kind.lstrip("*"),
            )
            added.type = scalars.get(kind, kinds.TYPE_MESSAGE)
            if kind not in scalars:
                added.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    found = {name: pool.FindMessageTypeByName(name) for name in _MESSAGES}
    return SimpleNamespace(**{k: message_factory.GetMessageClass(v) for k, v in found.items()})


messages = _build()


class KubeletError(Exception):
    pass


async def call(
    socket: Path, method: str, request: Message, answer: Any, patience: float
) -> Message:
    """On a channel of its own, since a kubelet that has restarted has a new socket."""
    options = (
        ("grpc.default_authority", "localhost"),  # Go's server refuses a path as the authority.
        ("grpc.max_receive_message_length", LARGEST_MESSAGE),
        ("grpc.use_local_subchannel_pool", 1),  # Or it would inherit an earlier one's back-off.
        ("grpc.enable_http_proxy", 0),
    )
    async with grpc.aio.insecure_channel(f"unix:{socket}", options) as channel:
        stub = channel.unary_unary(method, type(request).SerializeToString, answer.FromString)
        try:
            return await stub(request, timeout=patience)
        except grpc.aio.AioRpcError as error:
            is_away = error.code() is grpc.StatusCode.UNAVAILABLE
            cause = "does not answer" if is_away else f"answered {error.details()!r}"
            raise KubeletError(f"the kubelet {cause} at {socket}") from None
