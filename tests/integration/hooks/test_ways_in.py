"""However a program comes by the driver it gets the shim, and one that never does is left alone."""

import os
import shlex
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from gpuwarden.host.native import native_path
from gpuwarden.inject.hook import LIBRARIES
from loading.ways import CUDA, MALLOC_WRAPPER, NVML, THREAD_STORAGE, WAYS, build_ways
from needs import missing, need_program
from rig import AUDITOR, GPUWARDEN, SHIM, Rig
from runtimes.images import MUSL
from waiting import eventually

DRIVER = native_path("sim").absolute()
LIMITS = ("--cores", "30", "--memory", "4Gi")
# The card's MiB by CUDA and by NVML, out of memory, and success.
IN_SLICE = "4096 4096 2 0\n"
# Greets the auditor as an older glibc does, and runs a command once the auditor has gone.
OLD_LOADER = """
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>
int main(int count, char **words) {
  if (!getenv("LD_AUDIT")) return execvp(words[1], words + 1);
  unsigned (*greet)(unsigned) = dlsym(dlopen(getenv("LD_AUDIT"), RTLD_NOW), "la_version");
  return greet(1);
}"""


@pytest.fixture(scope="module")
def node():
    with Rig() as rig:
        rig.start_agent()
        yield rig


@pytest.fixture(scope="module")
def ways(tmp_path_factory):
    return build_ways(tmp_path_factory.mktemp("ways"), DRIVER / CUDA, DRIVER / NVML)


def compiled(path: Path, source: str, *flags: str) -> Path:
    subprocess.run(["cc", "-xc", "-", *flags, "-o", path], input=source, text=True, check=True)
    return path


def outcome(node, *command, **variables: str) -> tuple[str, str]:
    return node.popen(list(command), **variables).communicate("", timeout=30)


def under_run(node, *command) -> tuple[str, str]:
    return outcome(node, *GPUWARDEN, "run", *LIMITS, "--", *command)


def as_in_a_container(*command) -> list:
    """With what the list of preloads holds there, and no auditor."""
    return ["env", "--unset=LD_AUDIT", f"LD_PRELOAD={SHIM}:{AUDITOR}", *command]


def check_is_held(node, name: str, command: list) -> None:
    process = node.popen([*GPUWARDEN, "run", "--name", name, *LIMITS, "--", *command])
    assert process.stdout.readline() == IN_SLICE, process.communicate("", timeout=30)
    held = {"enforcement": "gate", "throttled": True}
    eventually(lambda: held.items() <= node.use(name).items(), explain=lambda: node.use(name))
    assert (*process.communicate("", timeout=30), process.returncode) == ("", "", 0)


@pytest.mark.parametrize("way", WAYS)
def test_under_run_it_has_its_slice_is_on_the_gate_and_is_not_killed(node, ways, way):
    check_is_held(node, f"way-{WAYS.index(way)}", ways[way])


def test_a_list_of_preloads_serves_every_way_too(node, ways):
    lines = "".join(
        f'echo "{way}: $({shlex.join(as_in_a_container(*ways[way]))})"\n' for way in WAYS
    )
    assert under_run(node, "sh", "-c", lines) == ("".join(f"{w}: {IN_SLICE}" for w in WAYS), "")


@pytest.mark.parametrize("way", ["dlopen", "linked", "full path", "AddressSanitizer"])
def test_with_an_older_glibc_the_shim_is_preloaded(node, ways, tmp_path, way):
    old = compiled(tmp_path / "old", OLD_LOADER)
    check_is_held(node, f"old-{WAYS.index(way)}", [old, *ways[way]])


def test_a_driver_that_is_found_through_the_loaders_cache(node, ways, tmp_path):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        missing("the right to make a mount namespace")
    cache = tmp_path / "cache"
    subprocess.run(
        ["/sbin/ldconfig", "-X", "-i", "-f", os.devnull, "-C", cache, DRIVER], check=True
    )
    script = 'mount --bind "$0" /etc/ld.so.cache && exec env --unset=LD_LIBRARY_PATH "$@"'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, cache]
    check_is_held(node, "cached", [*private, *ways["dlopen"]])


def test_a_file_that_the_loader_would_pass_over_is_passed_over(node, ways, tmp_path):
    content = bytearray((DRIVER / CUDA).read_bytes())
    content[4] = 1  # As in a 32-bit library
    (tmp_path / CUDA).write_bytes(content)
    search = f"LD_LIBRARY_PATH={tmp_path}:{DRIVER}"
    assert under_run(node, "env", search, *ways["dlopen"]) == (IN_SLICE, "")


def test_a_driver_that_fails_to_load_does_not_keep_the_shim_from_the_next(node, tmp_path):
    broken = compiled(tmp_path / CUDA, "extern int absent; int *p = &absent;", "-shared", "-fPIC")
    program = f"""
from ctypes import *
try: CDLL("{broken}")
except OSError: print("refused")
cuda, total = CDLL("{CUDA}"), c_size_t()
print(cuda.cuInit(0), cuda.cuDeviceTotalMem_v2(byref(total), 0), total.value >> 20)
"""
    assert under_run(node, sys.executable, "-c", program) == ("refused\n0 0 4096\n", "")


def test_with_no_driver_a_program_finds_none(node, ways, tmp_path):
    command = [*ways["dlopen"][:2], tmp_path / CUDA, tmp_path / NVML]
    assert under_run(node, *command) == ("no driver\n", "")


@pytest.mark.parametrize("lost", [SHIM.name, "libgpuwarden-cuda.so"])
def test_with_one_of_our_files_gone_cuda_still_runs(node, ways, tmp_path, lost):
    for name in set(LIBRARIES) - {lost}:
        shutil.copy(SHIM.with_name(name), tmp_path)
    variables = node.simulator.environment() | {"LD_AUDIT": str(tmp_path / AUDITOR.name)}
    output, errors = outcome(node, *ways["linked"], **variables)
    assert (output.split()[2:], errors) == (["0", "0"], "")


def test_ldd_lists_the_driver_itself(node, ways):
    assert f"{CUDA} => {DRIVER / CUDA} " in under_run(node, "ldd", ways["linked"][0])[0]


def test_a_musl_program_runs(node, tmp_path):
    if not MUSL.exists():
        missing("musl, from `make fetch`")
    flags = ("-nodefaultlibs", f"-L{MUSL.parent}", "-lc", f"-Wl,-dynamic-linker={MUSL}")
    source = 'int puts(const char *); int main(void) { puts("ran"); }'
    assert under_run(node, compiled(tmp_path / "musl", source, *flags)) == ("ran\n", "")


def test_ld_preload_stays_unset_as_ray_needs_to_use_its_allocator(node):
    assert under_run(node, "sh", "-c", 'echo "${LD_PRELOAD-unset}"') == ("unset\n", "")


@pytest.mark.parametrize("start", [[], ["/bin/sh"], ["/lib64/ld-linux-x86-64.so.2", "/bin/sh"]])
def test_a_process_that_is_started_again_keeps_its_name_and_arguments(node, tmp_path, start):
    """Twice here: to get the auditor, and for room in its threads."""
    storage = compiled(tmp_path / "storage.so", THREAD_STORAGE, "-shared", "-fPIC")
    script = tmp_path / "script"
    script.write_text('#!/bin/sh -e\ncat /proc/$$/comm; echo "$0|$1|$2|$#"; echo $LD_AUDIT >&2')
    script.chmod(0o755)
    command = [*start, script, "", "b c"]
    alone, _ = outcome(node, *command)
    listed = f"{SHIM} {AUDITOR} {storage}"
    assert outcome(node, *command, LD_PRELOAD=listed) == (alone, f"{AUDITOR}\n")


def library(path: Path, source: str, *flags: str) -> Path:
    return compiled(path, source, "-shared", "-fPIC", *flags)


def needing(needed: Path) -> Path:
    flags = ("-xnone", "-Wl,--no-as-needed", str(needed))
    return compiled(needed.with_name("program"), "int main(void) { return 0; }", *flags)


def test_room_is_made_for_a_library_whose_segments_are_listed_last_as_rustcs_are(node, tmp_path):
    storage = library(tmp_path / "storage.so", THREAD_STORAGE)
    content = bytearray(storage.read_bytes())
    start, size, count = struct.unpack_from("=Q14xHH", content, 32)
    struct.pack_into("=Q", content, 32, len(content))
    storage.write_bytes(content + content[start : start + size * count])
    assert outcome(node, needing(storage), **node.shim()) == ("", "")


@pytest.mark.parametrize("own", ["", "glibc.malloc.perturb=0"])
def test_a_child_does_not_pay_for_its_parents_room_from_a_small_stack(node, tmp_path, own):
    storage = library(tmp_path / "storage.so", THREAD_STORAGE.replace("3000", "70000"))
    program = (
        "import os, threading; threading.stack_size(65536);"
        "threading.Thread(target=print, args=[os.getenv('GLIBC_TUNABLES')]).start()"
    )
    command = ("env", "--unset=LD_PRELOAD", sys.executable, "-c", program)
    variables = node.shim() | {"LD_PRELOAD": str(storage), "GLIBC_TUNABLES": own}
    assert outcome(node, *command, **variables) == (f"{own}\n", "")


def test_the_room_that_a_user_has_asked_for_is_kept(node, tmp_path):
    early = library(tmp_path / "early.so", THREAD_STORAGE.replace("3000", "70000"))
    late = library(tmp_path / "late.so", THREAD_STORAGE.replace("3000", "40000"), "-Wl,-Bsymbolic")
    variables = {
        "LD_PRELOAD": str(early),
        "GLIBC_TUNABLES": "glibc.rtld.optional_static_tls=0xA000",
    }
    command = (sys.executable, "-c", f"import ctypes; ctypes.CDLL('{late}')")
    assert outcome(node, *command, **node.shim(), **variables) == ("", "")


@pytest.mark.parametrize(
    ("flag", "audit"),
    [
        ("-Wl,--hash-style=gnu", "off"),
        ("-Wl,--hash-style=sysv", "off"),
        ("-ftls-model=initial-exec", ""),  # As jemalloc is built
        ("-Dmalloc=other", ""),
    ],
)
def test_only_a_malloc_that_would_call_itself_costs_the_auditor(node, tmp_path, flag, audit):
    wrapper = str(library(tmp_path / "malloc.so", MALLOC_WRAPPER, flag))
    command = ("sh", "-c", "echo $GPUWARDEN_AUDIT")
    assert outcome(node, *command, **node.shim(), LD_PRELOAD=wrapper) == (f"{audit}\n", "")


def test_ldd_can_check_a_program_with_much_thread_storage(node, tmp_path):
    command = ("ldd", "-r", needing(library(tmp_path / "storage.so", THREAD_STORAGE)))
    process = node.popen(list(command), **node.shim())
    output, errors = process.communicate("", timeout=30)
    assert (process.returncode, "gpuwarden" in output, errors) == (0, False, "")


def test_libc_can_be_run_for_its_version(node):
    libc = subprocess.check_output(["cc", "-print-file-name=libc.so.6"], text=True).strip()
    assert outcome(node, libc, **node.shim()) == (outcome(node, libc)[0], "")


def test_valgrind_runs_a_sound_program_and_finds_no_fault(node, tmp_path):
    need_program("valgrind")
    program = needing(library(tmp_path / "storage.so", THREAD_STORAGE))
    assert outcome(node, *as_in_a_container("valgrind", "--quiet", program)) == ("", "")
