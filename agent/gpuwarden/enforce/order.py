"""Mirrors native/pacer/order.h: what the agent and its pacer tell each other."""

from ctypes import Structure, c_char, c_int64, c_uint8, c_uint64

CGROUP_PATH_SIZE = 4095


class Target(Structure):
    _fields_ = (
        ("pid", c_int64),
        ("start_ticks", c_uint64),
        ("cgroup", c_char * CGROUP_PATH_SIZE),
        ("wrappers", c_uint8),
    )


class Order(Structure):
    _fields_ = (
        ("period_ns", c_int64),
        ("length_ns", c_int64),
        ("serial", c_uint64),
        ("longest_stop_ns", c_int64),
        ("wrappers", c_int64),
        ("target", Target),
    )


class Report(Structure):
    _fields_ = (("pid", c_int64), ("start_ticks", c_uint64), ("error", c_int64))


# An order is sent only as far as its cgroup's last character, so that more fit in the socket.
CGROUP_AT = Order.target.offset + Target.cgroup.offset
