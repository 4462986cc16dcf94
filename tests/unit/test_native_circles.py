"""No C module depends on itself through others, by an include or by a call. Nor does any folder."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

NATIVE = (
    next(folder for folder in Path(__file__).parents if (folder / "native").is_dir()) / "native"
)
# What is linked together, as patterns under native/.
PROGRAMS = {
    "pacer": ["pacer/*"],
    "scheduler": ["sched/*"],
    "shim": ["shim/**/*", "sched/dispatch", "sched/meter", "sched/policy", "sched/table"],
    "simulated CUDA": ["sim/*", "sim/cuda/*", "sim/mps/*"],
    "simulated NVML": ["sim/*", "sim/nvml/*"],
    "simulator": ["sim/*", "sim/server/*"],
}
INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
MACRO = re.compile(r"^#define (\w+)((?:.*\\\n)*.*)", re.MULTILINE)
NAME = re.compile(r"(?<![.\w])(?<!->)(?<!struct )[A-Za-z]\w*")
# clang-format starts only what is at file level in the first column.
DECLARATION = re.compile(r"^\w[^;{}=]*;", re.MULTILINE)
DEFINITION = re.compile(
    r"^(?!typedef|extern|enum|_)(\w[^;{}()=]*?)\b(\w+)(?:\([^;{}]*\) \{|(?:\[.*?\])*(?:;| =))",
    re.MULTILINE,
)


def dependencies(patterns: list[str]) -> set[tuple[Path, Path]]:
    """Pairs of a file and one that it includes, or that defines a name that it uses."""
    files = [f for each in ("include/*", *patterns) for f in NATIVE.glob(f"{each}.[ch]")]
    code = {file: COMMENT_OR_STRING.sub("", file.read_text()) for file in files}
    macros = {name: body for text in code.values() for name, body in MACRO.findall(text)}
    homes = {
        name: file
        for file in files
        for start, name in DEFINITION.findall(code[file])
        if file.suffix == ".c" and "static" not in start
    }
    pairs = set()
    for file, text in code.items():
        for name in INCLUDE.findall(file.read_text()):
            folders = (*file.parents, NATIVE / "include")
            pairs.add((file, next(each / name for each in folders if (each / name).exists())))
        names = set(NAME.findall(DECLARATION.sub("", MACRO.sub("", text))))
        names |= {inner for name in names for inner in NAME.findall(macros.get(name, ""))}
        names -= {name for _, name in DEFINITION.findall(text)}
        pairs |= {(file, homes[name]) for name in names & homes.keys()}
    return pairs


@pytest.mark.parametrize("program", PROGRAMS)
def test_there_is_no_circle(program):
    pairs = dependencies(PROGRAMS[program])
    assert any(used.suffix == ".c" for _, used in pairs), "no call was recognised"
    for part_of in (lambda file: file.with_suffix(""), lambda file: file.parent):
        order = TopologicalSorter()
        for user, used in pairs:
            if part_of(user) != part_of(used):
                order.add(*(str(part_of(file).relative_to(NATIVE)) for file in (user, used)))
        order.prepare()  # Its CycleError names the circle.
