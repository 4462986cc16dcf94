"""Mirrors native/include/contract.h, which explains each field.

ctypes writes a field with one store, so a shim never reads half a word. `struct.pack_into` would
not do: it zeroes the word first.
"""

from ctypes import Structure, c_int64, c_uint8, c_uint32, c_uint64

MAGIC = 0x44575047
CONTRACT_VERSION = 2
MAX_GPUS = 32
PROCESS_SLOTS = 1024
WHOLE = 1_000_000
FRACTION_BITS = 20
TIMELINE_WORDS = 2048
NOTICES = 8
TURN_IS_STRICT = 1 << 60
HAS_RATE, HAS_CAP = 1, 2
IS_HIGH, IS_LOW, POSTS, YIELDS = (1 << FRACTION_BITS + bit for bit in range(4))

# Later agents tell a shim's contract by these names, so only the number may change.
LIMITS_NAME = f"gpuwarden-limits-{CONTRACT_VERSION}"
COUNTERS_NAME = f"gpuwarden-counters-{CONTRACT_VERSION}"
BOARD_NAME = "gpuwarden-board"
NANOSECONDS = 1e9


class Welcome(Structure):
    _fields_ = (("magic", c_uint32), ("version", c_uint32), ("slot", c_uint32))


class GpuLimits(Structure):
    _fields_ = (
        ("uuid", c_uint8 * 16),
        ("turn", c_uint64),
        ("period_ns", c_int64),
        ("memory_cap", c_int64),
        ("unslotted", c_int64),
        ("readings_begun", c_uint64),
        ("readings_done", c_uint64),
        ("priority_role", c_uint64),
        ("fresh_until", c_int64),
        ("lasting_turn", c_uint64),
        ("reserved", c_uint64 * 5),
    )


class Overhead(Structure):
    _fields_ = (("bytes", c_int64), ("reading", c_uint64))


class Limits(Structure):
    _fields_ = (
        ("limited", c_uint64),
        ("burst_ns", c_int64),
        ("queue_ns", c_int64),
        ("slots_used", c_uint64),
        ("short_queue_ns", c_int64),
        ("made_at", c_int64),
        ("reserved", c_uint64 * 10),
        ("gpus", GpuLimits * MAX_GPUS),
        ("overhead", Overhead * PROCESS_SLOTS * MAX_GPUS),
    )


class GpuCounters(Structure):
    _fields_ = (
        ("dense_ns", c_uint64),
        ("sparse_ns", c_uint64),
        ("held_ns", c_uint64),
        ("peer_wait_ns", c_uint64),
        ("paid_until", c_int64),
        ("released_at", c_int64),
        ("refusals", c_uint64),
        ("refused_bytes", c_uint64),
        ("long_hold_ended_at", c_int64),
        ("queued_ns", c_uint64),
        ("yielded_ns", c_uint64),
        ("yielded_until", c_int64),
        ("may_yield_after", c_int64),
        ("priced_at", c_uint64),
        ("busy_until", c_int64),
        ("unused", c_uint32),
        ("failures", c_uint32),
        ("timeline", c_uint64 * TIMELINE_WORDS),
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
        ("reserved", c_uint64 * 7),
    )


class Counters(Structure):
    _fields_ = (
        ("gpus", GpuCounters * MAX_GPUS),
        ("slots", ProcessSlot * PROCESS_SLOTS * MAX_GPUS),
    )


class Board(Structure):
    _fields_ = (("notices", c_int64 * (2 * NOTICES) * MAX_GPUS),)
