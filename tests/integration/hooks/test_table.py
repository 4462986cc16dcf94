"""The table of hooks and our copies of NVIDIA's types, against NVIDIA's own headers."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from checkout import NATIVE
from headers import CUDA_H, NVML_H

EXCUSES = tomllib.loads(Path(__file__).with_name("excuses.toml").read_text())
EXCUSED, DOORLESS = (
    {name: excuse["reason"] for excuse in EXCUSES[kind] for name in excuse["names"]}
    for kind in ("excuse", "doorless")
)
PASSES_THE_DOOR = re.compile(r"\b((AFTER_)?TOUCHING|GATED|BEGIN_CAPTURE|MAY_UPLOAD)\(")
# Not hooking these would leave a capture or a context in the shim's records, or out of them.
CHANGES_WHAT_IS_DRAINED = re.compile(r"(Begin|End)(Rec|C)apture|Ctx(Create|Destroy|Detach)")
USES_THE_CARD = re.compile(
    r"Launch|Alloc|Free|Upload|Instantiate|Trim|Load|MemGetInfo|TotalMem|SetLimit"
    r"|(Mem|Array|Array3D|Pool|Ctx|Multicast)(Create|Destroy|Retain|Release|Reset|Map|Unmap|Import)"
    r"|Import.*Memory|ExternalMemoryGet|IpcOpenMem|GraphAddNode|GraphExecUpdate"
    r"|^cuMem(cpy|set)|^cuStream(Wait|BatchMemOp|AddCallback)|^cuWait"
)


def preprocess(text: str, *flags: str) -> str:
    command = ["cc", "-E", "-P", *flags, "-"]
    return subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout


def arity(parameters: str) -> int:
    return 0 if parameters.strip() == "void" else parameters.count(",") + 1


def declarations(header: Path, *flags: str) -> dict[str, int]:
    text = preprocess(f'#include "{header}"', *flags)
    found = re.findall(r"\b(?:CUresult|nvmlReturn_t)\s+(\w+)\s*\(([^;]*)\)\s*;", text)
    return {name: arity(parameters) for name, parameters in found}


@pytest.fixture(scope="module")
def declared():
    """The internal view also has the older and the per-thread forms, under their exported names."""
    nvml = declarations(NVML_H, "-DNVML_NO_UNVERSIONED_FUNC_DEFS")
    return declarations(CUDA_H, "-D__CUDA_API_VERSION_INTERNAL") | nvml


@pytest.fixture(scope="module")
def rows():
    """Each hook's name, its parameters, and what it does."""
    does = {"HOOK": "__VA_ARGS__", "LAUNCH": "TOUCHING()", "NVML_HOOK": ""}
    flags = [f"-D{kind}(name,parameters,...)=@name parameters@{it}@" for kind, it in does.items()]
    text = preprocess((NATIVE / "shim/hooks.def").read_text(), f"-I{NATIVE / 'shim'}", *flags)
    return re.findall(r"@(\w+)\s*\(([^@]*)\)@([^@]*)@", text)


@pytest.fixture(scope="module")
def hooked(rows):
    return {name: arity(parameters) for name, parameters, _ in rows}


@pytest.fixture(scope="module")
def reaching_memory():
    """The calls that take an address or a handle of device memory, however deep in a structure."""
    text = preprocess(f'#include "{CUDA_H}"', "-D__CUDA_API_VERSION_INTERNAL")
    parts = re.findall(r"typedef (?:struct|union)[\w\s]*\{(.*?)\n\}\s*(\w+);", text, re.DOTALL)
    parts += re.findall(r"typedef (\w+) (\w+);", text)
    types = {"CUdeviceptr", "CUmemGenericAllocationHandle"}

    def has_one(words: str) -> bool:
        return not types.isdisjoint(re.findall(r"\w+", words))

    while more := {name for body, name in parts if has_one(body)} - types:
        types |= more
    calls = re.findall(r"\bCUresult\s+(\w+)\s*\(([^;]*)\)\s*;", text)
    return {name for name, parameters in calls if has_one(parameters)}


def test_every_launch_copy_and_allocation_is_hooked_or_excused(declared, hooked):
    watched = {n for n in declared if n.startswith("cu") and USES_THE_CARD.search(n)}
    assert {"cuLaunchKernel_ptsz", "cuMemAlloc", "cuMemAlloc_v2", "cuCtxCreate_v4"} <= watched
    assert {"cuMemcpyDtoDAsync_v2_ptsz", "cuMemsetD8_v2_ptds", "cuStreamWaitEvent"} <= watched
    assert sorted(watched - hooked.keys() - EXCUSED.keys()) == []


def test_every_call_that_can_reach_memory_passes_the_door_or_is_excused(rows, reaching_memory):
    assert {"cuMemcpy3DBatchAsync_v2", "cuTexObjectCreate", "cuGraphAddNode_v2"} <= reaching_memory
    doorless = reaching_memory - {name for name, _, does in rows if PASSES_THE_DOOR.search(does)}
    assert sorted(doorless ^ DOORLESS.keys()) == []


def test_every_capture_and_context_is_followed(declared, hooked):
    watched = set(filter(CHANGES_WHAT_IS_DRAINED.search, declared))
    assert {"cuStreamBeginRecaptureToGraph_ptsz", "cuCtxDetach"} <= watched
    assert sorted(watched - hooked.keys() - EXCUSED.keys()) == []


def test_arguments_that_are_only_counted_each_fit_a_register(rows):
    counted = {name for name, parameters, _ in rows if "uintptr_t" in parameters}
    text = preprocess(f'#include "{CUDA_H}"', "-D__CUDA_API_VERSION_INTERNAL")
    calls = re.findall(r"\bCUresult\s+(\w+)\s*\(([^;]*)\)\s*;", text)
    given = {it for name, parameters in calls if name in counted for it in parameters.split(",")}
    types = {re.sub(r"\w+\s*$", "", it).strip() for it in given if "*" not in it}
    assert len(types) > 10 and types.isdisjoint({"float", "double"})
    checks = "".join(f'_Static_assert(sizeof({it}) <= 8, "{it}");' for it in types)
    subprocess.run(["cc", "-fsyntax-only", "-xc", "-"], input=text + checks, text=True, check=True)


def test_no_excuse_is_stale_or_empty(declared, hooked):
    assert sorted(EXCUSED.keys() - (declared.keys() - hooked.keys())) == []
    assert all(len(reason.split()) >= 3 for reason in (EXCUSED | DOORLESS).values())


def test_each_hook_takes_the_arguments_that_nvidia_declares(declared, hooked):
    private = {"nvmlInternalGetExportTable": 2}
    assert hooked == {name: (private | declared).get(name) for name in hooked}


def test_our_types_and_constants_are_nvidias(tmp_path):
    ours = [NATIVE / "include/cuda_driver.h", NATIVE / "include/nvml_library.h"]
    text = "".join(header.read_text() for header in ours)
    facts = re.findall(r"\b([A-Z][A-Z0-9a-z_]+) = \w+", text)
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", text, re.DOTALL):
        fields = re.findall(r"(\w+)(?:\[\d+\])?[,;]", body)
        # Reserved space is given new names from release to release.
        facts += [f"offsetof({name}, {field})" for field in fields if field != "reserved"]
        facts.append(f"sizeof({name})")
    assert len(facts) > 80

    def values(*headers: Path) -> str:
        lines = "".join(f'printf("{fact} %zu\\n", (size_t){fact});' for fact in facts)
        includes = "".join(f'#include "{h}"\n' for h in ("stdio.h", "stddef.h", *headers))
        source = f"{includes}int main(void) {{ {lines} }}"
        build = ["cc", "-w", "-xc", "-", "-o", tmp_path / "facts"]
        subprocess.run(build, input=source, text=True, check=True)
        return subprocess.check_output(tmp_path / "facts", text=True)

    assert values(*ours) == values(CUDA_H, NVML_H)
