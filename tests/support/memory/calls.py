"""The driver's memory calls, over ctypes. These work on the simulator and on a real driver."""

import mmap
from ctypes import Structure, addressof, byref, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from enum import IntEnum

from gpuwarden.load.cuda import Cuda

MIB = 1 << 20
PAGE = 2 * MIB
CHUNK = 32 * MIB
KEEP_EVERYTHING = 2**64 - 1  # As a release threshold.
POSIX_DESCRIPTOR = 1  # As a handle type.

_PINNED = 1
_ATTACH_GLOBAL = 1
_REGISTER_PORTABLE = 1
_READ_WRITE = 3
_FORMAT_FLOAT = 0x20
_LIMIT_STACK_SIZE = 0
_FUNCTION_LOCAL_BYTES = 3
_GRAPH_RESERVED_CURRENT = 2
_MULTIPROCESSOR_COUNT, _THREADS_PER_MULTIPROCESSOR = 16, 39
_PTX_HEADER = ".version 7.0\n.target sm_70\n.address_size 64\n"


class Location(IntEnum):
    DEVICE = 1
    HOST = 2
    HOST_NUMA = 3
    DOMAIN = 6  # Its id is the device, plus 256 times the locality domain.


class PoolAttribute(IntEnum):
    RELEASE_THRESHOLD = 4
    RESERVED = 5
    RESERVED_HIGH = 6
    USED = 7
    USED_HIGH = 8


class PointerAttribute(IntEnum):
    CONTEXT = 1
    MEMORY_TYPE = 2
    BUFFER_ID = 7
    DEVICE_ORDINAL = 9
    IPC_CAPABLE = 10
    RANGE_START = 11
    RANGE_SIZE = 12
    MAPPED = 13
    HANDLE_TYPES = 14
    POOL = 17


class ArrayFlag(IntEnum):
    LAYERED = 0x01
    SPARSE = 0x40
    DEFERRED_MAPPING = 0x80


class NodeType(IntEnum):
    KERNEL = 0
    WAIT_EVENT = 6
    ALLOCATION = 10
    FREE = 11


class _Properties(Structure):
    """CUmemPoolProps. With the rest zero, it also serves as the shorter CUmemAllocationProp."""

    _fields_ = (
        *((name, c_int) for name in ("type", "handle_types", "location", "id")),
        ("rest", c_ubyte * 72),
    )


class _AllocationNode(Structure):
    _fields_ = (
        ("properties", _Properties),
        *((name, c_uint64) for name in ("access", "access_count", "size", "address")),
    )


class _ArrayShape(Structure):
    _fields_ = (("size", c_size_t * 2), ("format", c_int), ("channels", c_uint))


class _Array3dShape(Structure):
    _fields_ = (("size", c_size_t * 3), ("format", c_int), ("channels", c_uint), ("flags", c_uint))


def _get(cuda: Cuda, function: str, *arguments: object, kind=c_uint64) -> int:
    result = kind()
    cuda.call(function, byref(result), *arguments)
    return result.value


def _on_stream(cuda: Cuda, function: str) -> str:
    """The form whose stream 0 is the one that the methods of `cuda` mean."""
    return function + cuda._ptsz


def _properties(cuda: Cuda, device: int | None, location: Location) -> _Properties:
    if device is None:
        device = current_device(cuda) if location == Location.DEVICE else 0
    return _Properties(_PINNED, 0, location, device)


def current_device(cuda: Cuda) -> int:
    return _get(cuda, "cuCtxGetDevice", kind=c_int)


def allocate_pitched(cuda: Cuda, width_bytes: int, height: int) -> tuple[int, int]:
    """Return the address and the pitch."""
    pitch = c_size_t()
    shape = (c_size_t(width_bytes), c_size_t(height), 4)
    return _get(cuda, "cuMemAllocPitch_v2", byref(pitch), *shape), pitch.value


def allocate_managed(cuda: Cuda, size: int) -> int:
    return _get(cuda, "cuMemAllocManaged", c_size_t(size), _ATTACH_GLOBAL)


def pointer_attribute(cuda: Cuda, address: int, attribute: PointerAttribute) -> int:
    return _get(cuda, "cuPointerGetAttribute", attribute, c_uint64(address))


def address_range(cuda: Cuda, address: int) -> tuple[int, int]:
    """Return the start and the size of the allocation or mapping."""
    size = c_size_t()
    return _get(cuda, "cuMemGetAddressRange_v2", byref(size), c_uint64(address)), size.value


# Moving data.


def pinned_memory(cuda: Cuda, size: int) -> tuple[mmap.mmap, int]:
    """Return registered private memory, which the caller must keep, and its address."""
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    address = addressof(c_ubyte.from_buffer(memory))
    cuda.call("cuMemHostRegister_v2", c_void_p(address), c_size_t(size), _REGISTER_PORTABLE)
    return memory, address


def copy_async(cuda: Cuda, target: int, source: int, size: int, stream: int = 0) -> None:
    ends = (c_uint64(target), c_uint64(source))
    cuda.call(_on_stream(cuda, "cuMemcpyAsync"), *ends, c_size_t(size), c_void_p(stream))


def fill_async(cuda: Cuda, address: int, byte: int, size: int, stream: int = 0) -> None:
    function = _on_stream(cuda, "cuMemsetD8Async")
    cuda.call(function, c_uint64(address), byte, c_size_t(size), c_void_p(stream))


def record_context(cuda: Cuda, context: int, event: int) -> None:
    cuda.call("cuCtxRecordEvent", c_void_p(context), c_void_p(event))


# Arrays, all of 4-byte elements.


def create_array(cuda: Cuda, width: int, height: int) -> int:
    return _get(cuda, "cuArrayCreate_v2", byref(_ArrayShape((width, height), _FORMAT_FLOAT, 1)))


def create_array3d(cuda: Cuda, width: int, height: int, depth: int, flags: int = 0) -> int:
    shape = _Array3dShape((width, height, depth), _FORMAT_FLOAT, 1, flags)
    return _get(cuda, "cuArray3DCreate_v2", byref(shape))


def destroy_array(cuda: Cuda, array: int) -> None:
    cuda.call("cuArrayDestroy", c_void_p(array))


def create_mipmapped(cuda: Cuda, width: int, height: int, levels: int, flags: int = 0) -> int:
    shape = _Array3dShape((width, height, 0), _FORMAT_FLOAT, 1, flags)
    return _get(cuda, "cuMipmappedArrayCreate", byref(shape), levels)


def destroy_mipmapped(cuda: Cuda, array: int) -> None:
    cuda.call("cuMipmappedArrayDestroy", c_void_p(array))


# Virtual memory. A device of None is that of the current context.


def granularity(cuda: Cuda, device: int | None = None) -> int:
    properties = _properties(cuda, device, Location.DEVICE)
    return _get(cuda, "cuMemGetAllocationGranularity", byref(properties), 0)


def reserve_addresses(cuda: Cuda, size: int) -> int:
    return _get(cuda, "cuMemAddressReserve", c_size_t(size), c_size_t(), c_uint64(), c_uint64())


def free_addresses(cuda: Cuda, address: int, size: int) -> None:
    cuda.call("cuMemAddressFree", c_uint64(address), c_size_t(size))


def create_handle(
    cuda: Cuda,
    size: int,
    device: int | None = None,
    location: Location = Location.DEVICE,
    *,
    shareable: bool = False,
) -> int:
    properties = _properties(cuda, device, location)
    properties.handle_types = POSIX_DESCRIPTOR if shareable else 0
    return _get(cuda, "cuMemCreate", c_size_t(size), byref(properties), c_uint64())


def handle_properties(cuda: Cuda, handle: int) -> tuple[Location, int, int]:
    """Return the location, its id and the handle types."""
    found = _Properties()
    cuda.call("cuMemGetAllocationPropertiesFromHandle", byref(found), c_uint64(handle))
    return Location(found.location), found.id, found.handle_types


def release_handle(cuda: Cuda, handle: int) -> None:
    cuda.call("cuMemRelease", c_uint64(handle))


def retain_handle(cuda: Cuda, address: int) -> int:
    return _get(cuda, "cuMemRetainAllocationHandle", c_void_p(address))


def map_handle(cuda: Cuda, address: int, size: int, handle: int) -> None:
    place = (c_uint64(address), c_size_t(size), c_size_t())
    cuda.call("cuMemMap", *place, c_uint64(handle), c_uint64())


def set_access(cuda: Cuda, address: int, size: int) -> None:
    access = (c_int * 3)(Location.DEVICE, current_device(cuda), _READ_WRITE)
    cuda.call("cuMemSetAccess", c_uint64(address), c_size_t(size), access, c_size_t(1))


def access_flags(cuda: Cuda, address: int) -> int:
    location = (c_int * 2)(Location.DEVICE, current_device(cuda))
    return _get(cuda, "cuMemGetAccess", location, c_uint64(address))


def unmap(cuda: Cuda, address: int, size: int) -> None:
    cuda.call("cuMemUnmap", c_uint64(address), c_size_t(size))


# Pools.


def allocate_async(cuda: Cuda, size: int, stream: int = 0, pool: int | None = None) -> int:
    if pool is None:
        return _get(cuda, _on_stream(cuda, "cuMemAllocAsync"), c_size_t(size), c_void_p(stream))
    function = _on_stream(cuda, "cuMemAllocFromPoolAsync")
    return _get(cuda, function, c_size_t(size), c_void_p(pool), c_void_p(stream))


def free_async(cuda: Cuda, address: int, stream: int = 0) -> None:
    cuda.call(_on_stream(cuda, "cuMemFreeAsync"), c_uint64(address), c_void_p(stream))


def default_pool(cuda: Cuda) -> int:
    return _get(cuda, "cuDeviceGetDefaultMemPool", current_device(cuda))


def current_pool(cuda: Cuda) -> int:
    return _get(cuda, "cuDeviceGetMemPool", current_device(cuda))


def set_current_pool(cuda: Cuda, pool: int) -> None:
    cuda.call("cuDeviceSetMemPool", current_device(cuda), c_void_p(pool))


def create_pool(cuda: Cuda, device: int | None = None, location: Location = Location.DEVICE) -> int:
    return _get(cuda, "cuMemPoolCreate", byref(_properties(cuda, device, location)))


def set_pool_access(cuda: Cuda, pool: int) -> None:
    access = (c_int * 3)(Location.DEVICE, current_device(cuda), _READ_WRITE)
    cuda.call("cuMemPoolSetAccess", c_void_p(pool), access, c_size_t(1))


def destroy_pool(cuda: Cuda, pool: int) -> None:
    cuda.call("cuMemPoolDestroy", c_void_p(pool))


def trim_pool(cuda: Cuda, pool: int, kept_bytes: int = 0) -> None:
    cuda.call("cuMemPoolTrimTo", c_void_p(pool), c_size_t(kept_bytes))


def pool_attribute(cuda: Cuda, pool: int, attribute: PoolAttribute = PoolAttribute.RESERVED) -> int:
    value = c_uint64()
    cuda.call("cuMemPoolGetAttribute", c_void_p(pool), attribute, byref(value))
    return value.value


def set_release_threshold(cuda: Cuda, pool: int, size: int = KEEP_EVERYTHING) -> None:
    attribute = PoolAttribute.RELEASE_THRESHOLD
    cuda.call("cuMemPoolSetAttribute", c_void_p(pool), attribute, byref(c_uint64(size)))


# Graphs.


def capture_allocation(
    cuda: Cuda, size: int, stream: int, *, freed: bool = True
) -> tuple[int, int]:
    """Return a graph that allocates, and the address that it will use."""
    cuda.begin_capture(stream)
    address = allocate_async(cuda, size, stream)
    if freed:
        free_async(cuda, address, stream)
    return cuda.end_capture(stream), address


def graph_nodes(cuda: Cuda, graph: int) -> list[tuple[NodeType, int]]:
    """Return each node's type and handle."""
    count = c_size_t(cuda.node_count(graph))
    nodes, kind = (c_void_p * count.value)(), c_int()
    cuda.call("cuGraphGetNodes", c_void_p(graph), nodes, byref(count))
    found = []
    for node in nodes:
        cuda.call("cuGraphNodeGetType", c_void_p(node), byref(kind))
        found.append((NodeType(kind.value), node))
    return found


def node_allocation(cuda: Cuda, node: int) -> tuple[int, int, int]:
    """Return the address, the size and the device of an allocation node."""
    parameters = _AllocationNode()
    cuda.call("cuGraphMemAllocNodeGetParams", c_void_p(node), byref(parameters))
    return parameters.address, parameters.size, parameters.properties.id


def upload_graph(cuda: Cuda, executable: int, stream: int = 0) -> None:
    cuda.call(_on_stream(cuda, "cuGraphUpload"), c_void_p(executable), c_void_p(stream))


def destroy_graph(cuda: Cuda, graph: int, executable: int) -> None:
    cuda.call("cuGraphExecDestroy", c_void_p(executable))
    cuda.call("cuGraphDestroy", c_void_p(graph))


def graph_memory(cuda: Cuda) -> int:
    """Return the bytes reserved for graphs."""
    value, device = c_uint64(), current_device(cuda)
    cuda.call("cuDeviceGetGraphMemAttribute", device, _GRAPH_RESERVED_CURRENT, byref(value))
    return value.value


def trim_graph_memory(cuda: Cuda) -> None:
    cuda.call("cuDeviceGraphMemTrim", current_device(cuda))


# Overhead: modules and stacks.


def load_module(cuda: Cuda, size: int) -> int:
    """Load a module that has `size` bytes of globals."""
    text = f"{_PTX_HEADER}.visible .global .align 8 .b8 ballast[{size}];\n"
    return _get(cuda, "cuModuleLoadData", text.encode())


def unload_module(cuda: Cuda, module: int) -> None:
    cuda.call("cuModuleUnload", c_void_p(module))


def kernel_with_locals(cuda: Cuda, size: int) -> int:
    """Load a kernel that needs `size` bytes a thread. Launch it with the one argument 0."""
    # It stores at an offset known only at run time, so that a compiler keeps the whole array.
    text = f"""{_PTX_HEADER}.visible .entry deep(.param .u64 offset) {{
        .local .align 8 .b8 frame[{size}];
        .reg .u64 %frame, %offset, %value;
        .reg .pred %never;
        ld.param.u64 %offset, [offset];
        mov.u64 %frame, frame;
        add.u64 %value, %frame, %offset;
        st.local.u64 [%value], %offset;
        ld.local.u64 %value, [%frame+16];
        setp.eq.u64 %never, %offset, 77;
        @%never st.global.u64 [%offset], %value;
        ret;
    }}"""
    module = _get(cuda, "cuModuleLoadData", text.encode())
    return _get(cuda, "cuModuleGetFunction", c_void_p(module), b"deep")


def local_bytes(cuda: Cuda, kernel: int) -> int:
    return _get(cuda, "cuFuncGetAttribute", _FUNCTION_LOCAL_BYTES, c_void_p(kernel), kind=c_int)


def stack_limit(cuda: Cuda) -> int:
    return _get(cuda, "cuCtxGetLimit", _LIMIT_STACK_SIZE)


def set_stack_limit(cuda: Cuda, size: int) -> None:
    cuda.call("cuCtxSetLimit", _LIMIT_STACK_SIZE, c_size_t(size))


def resident_threads(cuda: Cuda) -> int:
    """Return how many threads a context keeps a stack for."""
    multiprocessors, threads = (
        _get(cuda, "cuDeviceGetAttribute", attribute, current_device(cuda), kind=c_int)
        for attribute in (_MULTIPROCESSOR_COUNT, _THREADS_PER_MULTIPROCESSOR)
    )
    return multiprocessors * threads
