"""Mirrors native/include/contract.h, which explains each field.

ctypes writes a field with one store, so a shim never reads half a word. `struct.pack_into` would
not do: it zeroes the word first.
"""

from ctypes import Structure, c_int32, c_int64, c_uint8, c_uint32, c_uint64

MAGIC = 0x44575047
CONTRACT_VERSION = 2
MAX_GPUS = 32
PROCESS_SLOTS = 1024
MEMBERS = 4096
UNKNOWN_USAGE = -1
WHOLE = 1_000_000
STREAMS = 255
HAS_GATE, HAS_CAP, HAS_SWAP = 1, 2, 4
NO_OBSTACLE, STAYS_BUSY, SHARES_DEVICES, NO_HOST_PAGES, TOO_COARSE, DRIVER_FAILED = range(6)
LOW, NORMAL, HIGH = range(3)

# Later agents tell a shim's contract by these names, so only the number may change.
LIMITS_NAME = f"gpuwarden-limits-{CONTRACT_VERSION}"
COUNTERS_NAME = f"gpuwarden-counters-{CONTRACT_VERSION}"
LEDGER_NAME = f"gpuwarden-ledger-{CONTRACT_VERSION}"
NANOSECONDS = 1e9


class Welcome(Structure):
    _fields_ = (
        ("magic", c_uint32),
        ("version", c_uint32),
        ("slot", c_uint32),
        ("account", c_uint32),
    )


class GpuLimits(Structure):
    _fields_ = (
        ("uuid", c_uint8 * 16),
        ("fenced", c_uint32),
        ("priority", c_uint32),
        ("share", c_uint32),
        ("ceiling", c_uint32),
        ("sparse_scale", c_uint32),
        ("phase", c_uint32),
        ("memory_cap", c_int64),
        ("unslotted", c_int64),
        ("readings_begun", c_uint64),
        ("readings_done", c_uint64),
        ("sliced", c_uint32),
        ("usage", c_int32),
        ("extra_managed", c_int64),
        ("room", c_int64),
        ("attainable", c_int64),
        ("swap", c_uint32),
        ("cap_unknown", c_uint32),
        ("budget", c_int64),
        ("reserved", c_uint64),
    )


class SwapOrder(Structure):
    _fields_ = (("least", c_int64), ("most", c_int64), ("keep", c_int64))


class Overhead(Structure):
    _fields_ = (("bytes", c_int64), ("reading", c_uint64), ("off_card", c_uint64))


class Member(Structure):
    _fields_ = (("host_pid", c_uint32), ("pid", c_uint32), ("pid_namespace", c_uint64))


class Limits(Structure):
    _fields_ = (
        ("limited", c_uint64),
        ("burst_ns", c_int64),
        ("slots_used", c_uint64),
        ("made_at", c_int64),
        ("members_used", c_uint64),
        ("suspended", c_uint64),
        ("gpus_refused", c_uint64),
        ("reserved", c_uint64 * 9),
        ("gpus", GpuLimits * MAX_GPUS),
        ("overhead", Overhead * PROCESS_SLOTS * MAX_GPUS),
        ("members", Member * MEMBERS),
        ("orders", SwapOrder * PROCESS_SLOTS * MAX_GPUS),
    )


class Stream(Structure):
    _fields_ = (
        ("owner", c_uint64),
        ("begun", c_uint32),
        ("ended", c_uint32),
        ("passed", c_uint32),
        ("done", c_uint32),
        ("launched_ns", c_uint64),
        ("begun_ns", c_uint64),
        ("awaited", c_uint32),
        ("reserved", c_uint32 * 5),
    )


class Gate(Structure):
    _fields_ = (
        ("shut", c_uint32),
        ("asleep", c_uint32),
        ("batch_ns", c_uint32),
        ("streams_used", c_uint32),
        ("reserved", c_uint64 * 6),
        ("streams", Stream * STREAMS),
    )


class GpuCounters(Structure):
    _fields_ = (
        ("refusals", c_uint64),
        ("refused_bytes", c_uint64),
        ("failures", c_uint32),
        ("unfenced", c_uint32),
        ("managed_refusals", c_uint64),
        ("budget_refusals", c_uint64),
        ("card_refusals", c_uint64),
        ("reserved", c_uint64 * 2),
    )


class SwapSlot(Structure):
    _fields_ = (
        ("swapped", c_int64),
        ("movable", c_int64),
        ("leaving", c_int64),
        ("host", c_int64),
        ("uses", c_uint64),
        ("stopped", c_uint32),
        ("waking", c_uint32),
        ("wakes", c_uint64),
        ("wake_ns", c_uint64),
        ("obstacle", c_uint32),
        ("reserved", c_uint32 * 13),
        ("returning", c_int64),
    )


class ProcessSlot(Structure):
    _fields_ = (
        ("raised", c_uint64),
        ("lowered", c_uint64),
        ("pending", c_int64),
        ("settled", c_int64),
        ("shrinkable", c_int64),
        ("managed", c_int64),
        ("guess", c_int64),
        ("guess_until", c_uint64),
        ("doubt_until", c_uint64),
        ("contexts", c_uint64),
        ("wanted", c_int64),
        ("calls", c_uint64),
        ("reserved", c_uint64 * 4),
        ("swap", SwapSlot),
    )


class Counters(Structure):
    _fields_ = (
        ("gates", Gate * MAX_GPUS),
        ("beat", c_uint64),
        ("gates_used", c_uint32),
        ("rings", c_uint32),
        ("reserved", c_uint64 * 14),
        ("gpus", GpuCounters * MAX_GPUS),
        ("slots", ProcessSlot * PROCESS_SLOTS * MAX_GPUS),
    )


class Account(Structure):
    _fields_ = (
        ("tenant", c_int64),
        ("held", c_int64),
        ("managed", c_int64),
        ("guess", c_int64),
        ("guess_until", c_uint64),
        ("doubt_until", c_uint64),
        ("present", c_uint64),
        ("granted", c_int64),
        ("overhead", Overhead),
    )


class Ledger(Structure):
    _fields_ = (
        ("accounts_used", c_uint64),
        ("is_read", c_uint64 * MAX_GPUS),
        ("unposted", c_int64 * MAX_GPUS),
        ("accounts", Account * PROCESS_SLOTS * MAX_GPUS),
    )
