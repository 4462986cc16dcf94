"""Streams from the driver itself, since PyTorch's own stop short of the card's top priority."""

from ctypes import byref, c_int, c_void_p

from gpuwarden.load.cuda import Cuda

NON_BLOCKING = 1
DEFAULT_PRIORITY = 0


def create_stream(*, top: bool) -> tuple[int, int]:
    """In the current context. Return its handle, and the priority that it is said to have."""
    cuda, stream = Cuda(), c_void_p()
    least, greatest, given = c_int(), c_int(), c_int()
    cuda.call("cuCtxGetStreamPriorityRange", byref(least), byref(greatest))
    wanted = greatest.value if top else DEFAULT_PRIORITY
    cuda.call("cuStreamCreateWithPriority", byref(stream), NON_BLOCKING, wanted)
    cuda.call("cuStreamGetPriority", stream, byref(given))
    return stream.value or 0, given.value
