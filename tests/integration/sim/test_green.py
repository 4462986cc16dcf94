"""Streams of green contexts."""

from ctypes import byref, c_void_p

import pytest

from gpuwarden.load.cuda import STREAM_PER_THREAD
from sim.green import green_context, green_stream
from sim.harness import MS, listed_mib, refused, taken_mib
from sim.tenants import on_gpu

pytestmark = pytest.mark.sanitized


def contexts_of(cuda, stream):
    """What the call's first version gives, and then the two answers of its second."""
    found = [c_void_p() for _ in range(3)]
    cuda.call("cuStreamGetCtx", c_void_p(stream), byref(found[0]))
    cuda.call("cuStreamGetCtx_v2", c_void_p(stream), byref(found[1]), byref(found[2]))
    return tuple(each.value for each in found)


def use_a_green_context():
    cuda, spin = on_gpu()
    primary, green, converted = cuda.use_device(), green_context(cuda), c_void_p()
    cuda.call("cuCtxFromGreenCtx", byref(converted), green)
    stream, is_green = green_stream(cuda, green, -2), (converted.value, primary, green.value)
    assert len(set(is_green)) == 3
    assert contexts_of(cuda, stream) == is_green
    assert contexts_of(cuda, 0) == (primary, primary, None)
    assert (cuda.stream_priority(stream), taken_mib()) == (-2, 0)
    cuda.launch(spin, 5 * MS, stream=stream)
    cuda.synchronize()

    with refused("INVALID_CONTEXT"):
        cuda.set_context(green.value)
    cuda.set_context(converted.value)
    assert contexts_of(cuda, 0) == contexts_of(cuda, cuda.create_stream()) == is_green
    with refused("INVALID_HANDLE"):
        contexts_of(cuda, STREAM_PER_THREAD)

    cuda.set_context(primary)
    for _ in range(2):
        cuda.call("cuDevicePrimaryCtxRelease_v2", 0)
    assert listed_mib()
    cuda.use_device()
    cuda.call("cuGreenCtxDestroy", green)
    with refused("STREAM_DETACHED"):
        cuda.launch(spin, MS, stream=stream)
    cuda.destroy_stream(stream)
    cuda.call("cuDevicePrimaryCtxRelease_v2", 0)
    assert listed_mib() is None


def test_a_green_stream_runs_in_the_primary_context(simulator, clients):
    clients.run(use_a_green_context)
    assert simulator.busy_seconds() == 0.005
