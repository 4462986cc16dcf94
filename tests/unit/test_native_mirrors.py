"""The agent's copies of C's layouts and constants, checked by the C compiler."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest

from gpuwarden.control.allocator import FLOOR
from gpuwarden.enforce import contract, order, table
from gpuwarden.sim.options import MOST_GPUS

NATIVE = (
    next(folder for folder in Path(__file__).parents if (folder / "native").is_dir()) / "native"
)
PYTHON_ONLY = {"CGROUP_AT"}


def check(header: str, facts: list[str]) -> None:
    source = "\n".join(f'_Static_assert({fact}, "{fact}");' for fact in facts)
    command = ["cc", "-fsyntax-only", "-D_GNU_SOURCE", f"-I{NATIVE}/include", "-xc", "-"]
    command += ["-include", "stddef.h", "-include", NATIVE / header]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert facts and done.returncode == 0, done.stderr


def layout_facts(struct: str, mirror):
    yield f"sizeof({struct}) == {ctypes.sizeof(mirror)}"
    for name, kind in mirror._fields_:
        yield f"offsetof({struct}, {name}) == {getattr(mirror, name).offset}"
        member = f"(({struct} *)0)->{name}"
        yield f"sizeof({member}) == {ctypes.sizeof(kind)}"
        while issubclass(kind, ctypes.Array):
            member, kind = f"{member}[0]", kind._type_
            yield f"sizeof({member}) == {ctypes.sizeof(kind)}"
        if kind is ctypes.c_double:
            yield f"_Generic({member}, double: 1, default: 0)"
        elif ctypes.sizeof(kind) > 1 and not issubclass(kind, ctypes.Structure):
            yield f"((__typeof__({member} + 0))-1 < 0) == {kind(-1).value < 0:d}"
            yield f"_Generic({member}, double: 0, default: 1)"


@pytest.mark.parametrize(
    ("module", "header", "prefix"),
    [
        (contract, "include/contract.h", "gw_"),
        (order, "pacer/order.h", ""),
        (table, "sched/table.h", ""),
    ],
    ids=["contract", "pacer", "scheduler"],
)
def test_a_mirror_matches_its_header(module, header, prefix):
    structs = re.findall(rf"^struct {prefix}(\w+) \{{", (NATIVE / header).read_text(), re.MULTILINE)
    facts = [
        f"{prefix.upper()}{name} == {value}"
        for name, value in vars(module).items()
        if name.isupper() and isinstance(value, int) and name not in PYTHON_ONLY
    ]
    for name in structs:
        mirror = getattr(module, name.title().replace("_", ""))
        facts += layout_facts(f"struct {prefix}{name}", mirror)
    assert structs
    check(header, facts)


def test_the_allocator_has_the_schedulers_floor():
    check("sched/policy.h", [f"LEAST_RESERVATION == {FLOOR}"])


def test_turns_go_where_the_agent_puts_the_socket():
    """It gives both children their ends as standard output, and passes on a row's serial."""
    serial = f"sizeof(((struct turn *)0)->serial) == {table.Row.serial.size}"
    check("include/turns.h", ["TURNS_SOCKET == 1", serial])
    assert order.Order.serial.size == table.Row.serial.size


def test_the_simulator_has_room_for_as_many_cards_as_its_flag_allows():
    check("sim/protocol.h", [f"MAX_CARDS == {MOST_GPUS}"])
