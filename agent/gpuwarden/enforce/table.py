"""Mirrors native/sched/table.h: what the agent and its scheduler tell each other."""

from ctypes import Structure, c_double, c_int64, c_uint64

MOST_ROWS = 32768
NEW_TABLE, ROWS_CHANGED, ADD_TENANT, DROP_TENANT = range(4)


class Totals(Structure):
    _fields_ = (
        ("dense", c_int64),
        ("sparse", c_int64),
        ("held", c_int64),
        ("yielded", c_int64),
        ("open", c_int64),
        ("running", c_int64),
    )


class GroupTerms(Structure):
    _fields_ = (
        ("id", c_uint64),
        ("reservation", c_double),
        ("limit", c_double),
        ("weight", c_double),
        ("priority", c_int64),
        ("quantum_ns", c_int64),
    )


class Row(Structure):
    _fields_ = (
        ("serial", c_uint64),
        ("tenant", c_uint64),
        ("gpu", c_uint64),
        ("domain", c_uint64),
        ("reservation", c_double),
        ("limit", c_double),
        ("weight", c_double),
        ("priority", c_int64),
        ("quantum_ns", c_int64),
        ("burst_ns", c_int64),
        ("dense_scale", c_double),
        ("sparse_scale", c_double),
        ("gain", c_double),
        ("rest", c_double),
        ("group", GroupTerms),
        ("counted_for", c_uint64),
        ("totals", Totals),
        ("is_stuck", c_uint64),
    )


class Table(Structure):
    _fields_ = (("rows_used", c_uint64), ("rows", Row * MOST_ROWS))


class Message(Structure):
    _fields_ = (("kind", c_uint64), ("tenant", c_uint64))
