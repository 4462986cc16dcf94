"""Our descriptors are a part of those that a real kubelet carries in its program."""

import mmap
import re
import zlib
from contextlib import suppress
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

import gpuwarden
from gpuwarden.kubernetes.protocol import DESCRIPTORS

KUBELET = Path(gpuwarden.__file__).parents[2] / "build/cluster/kubelet"
GZIP = b"\x1f\x8b\x08\0\0\0\0\0\x02\xff"
OURS = FileDescriptorSet.FromString(DESCRIPTORS.read_bytes()).file


def built_from(ours):
    """A file's descriptor runs from its path to its syntax."""
    version = ours.package if ours.package.startswith("v1") else "v1"
    path = f"staging/src/k8s.io/kubelet/pkg/apis/{Path(ours.name).stem}/{version}/api.proto"
    head = FileDescriptorProto(name=path, package=ours.package).SerializeToString()
    tail = FileDescriptorProto(syntax="proto3").SerializeToString()
    with KUBELET.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as program:
        if found := re.search(re.escape(head) + b".*?" + re.escape(tail), program, re.DOTALL):
            return FileDescriptorProto.FromString(found[0])
        return next(each for each in compressed(program) if each.package == ours.package)


def compressed(program):
    """The descriptors that the older generator, gogo, has left."""
    for start in [found.start() for found in re.finditer(GZIP, program)]:
        with suppress(zlib.error, DecodeError):
            content = zlib.decompressobj(31).decompress(program[start : start + 65536])
            yield FileDescriptorProto.FromString(content)


def declarations(file):
    for service in file.service:
        for m in service.method:
            yield service.name, m.name, m.input_type, m.output_type, m.server_streaming
    for outer in file.message_type:
        for message in (outer, *outer.nested_type):
            for f in message.field:
                yield outer.name, message.name, f.name, f.number, f.label, f.type, f.type_name


@pytest.mark.skipif(not KUBELET.exists(), reason="it needs a kubelet, from `make fetch`")
@pytest.mark.parametrize("ours", OURS, ids=lambda file: file.name)
def test_every_method_and_field_is_the_kubelets(ours):
    declared = set(declarations(ours))
    assert declared and not declared - set(declarations(built_from(ours)))
