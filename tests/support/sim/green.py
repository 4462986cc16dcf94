"""Green contexts, made as a program would on hardware."""

from ctypes import byref, c_uint, c_uint64, c_void_p

_Resource = c_uint64 * 18  # CUdevResource
_MULTIPROCESSORS = _DEFAULT_STREAM = _NON_BLOCKING = 1


def green_context(cuda, multiprocessors: int = 16, device: int = 0) -> c_void_p:
    whole, part, descriptor, green = _Resource(), _Resource(), c_void_p(), c_void_p()
    cuda.call("cuDeviceGetDevResource", device, whole, _MULTIPROCESSORS)
    split = (part, byref(c_uint(1)), whole, None, 0, multiprocessors)
    cuda.call("cuDevSmResourceSplitByCount", *split)
    cuda.call("cuDevResourceGenerateDesc", byref(descriptor), part, 1)
    cuda.call("cuGreenCtxCreate", byref(green), descriptor, device, _DEFAULT_STREAM)
    return green


def green_stream(cuda, green: c_void_p, priority: int = 0) -> int:
    stream = c_void_p()
    cuda.call("cuGreenCtxStreamCreate", byref(stream), green, _NON_BLOCKING, priority)
    return stream.value
