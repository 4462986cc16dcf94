"""The shim is safe to load anywhere, and leaves the program's world as it found it."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from gpuwarden.load.cuda import Cuda
from memory.calls import MIB
from memory.routes import ROUTES
from programs import MS
from rig import SHIM

OLD_DRIVER = """
int cuInit(unsigned flags) { return 0; }
int cuMemAlloc_v2(unsigned long long *out, unsigned long size) { *out = size; return 0; }
int cuMemFree_v2(unsigned long long address) { return 7; }
int cuDeviceTotalMem_v2(unsigned long *total, int device) { *total = 1ul << 40; return 0; }
int cuLaunch(void *function) { return 8; }
"""
# The names that each release's runtime gets from cuGetProcAddress.
FORMS = {
    "cuGetProcAddress": {11030: "", 12000: "_v2", 13000: "_v2"},
    "cuCtxCreate": {11030: "_v2", 12000: "_v3", 13000: "_v4"},
    "cuCtxSynchronize": {11030: "", 12000: "", 13000: "_v2"},
    "cuMemAlloc": dict.fromkeys((11030, 12000, 13000), "_v2"),
}
WITH_STREAM = ("cuLaunchKernel", "cuGraphLaunch", "cuMemAllocAsync", "cuMemFreeAsync")


def outcome(rig, *command: str, **variables: str) -> tuple[str, str]:
    return rig.popen(list(command), **variables).communicate(timeout=30)


def compile_library(source: str, path: Path) -> Path:
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-xc", "-", "-o", path, "-ldl"]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def test_it_needs_only_public_parts_of_glibc_2_17_and_exports_only_hooks():
    with SHIM.open("rb") as file:
        elf = ELFFile(file)
        needed = {tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")}
        needs = elf.get_section_by_name(".gnu.version_r").iter_versions()
        versions = {version.name for _, group in needs for version in group}
        symbols = list(elf.get_section_by_name(".dynsym").iter_symbols())
        assert not elf.get_section_by_name(".init_array")  # Nothing runs when it is loaded.
        assert not elf.get_section_by_name(".relr.dyn")  # That needs glibc 2.36.
    assert needed <= {"libc.so.6", "libdl.so.2", "libpthread.so.0", "ld-linux-x86-64.so.2"}
    assert max(tuple(map(int, v.removeprefix("GLIBC_").split("."))) for v in versions) <= (2, 17)
    exported = {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}
    assert {name for name in exported if not name.startswith(("cu", "nvml"))} == {
        "dlsym",
        "gpuwarden_hook_for",
        "gpuwarden_when_welcomed",
        "__asan_default_options",
    }


@pytest.fixture(params=["auditor", "preload"])
def shim(request, rig) -> dict[str, str]:
    return rig.shim() if request.param == "auditor" else rig.preloading(SHIM)


def test_a_shell_gains_no_thread_descriptor_or_output_beside_a_driver_and_an_agent(node, shim):
    # The shell reads its own status, since it changes its handlers while it waits for a child.
    status = "while read -r l; do case $l in Threads*|Sig[IC]*) echo $l;; esac; done < status"
    script = f"cd /proc/$$; ls fd; {status}; grep -c libcuda maps"
    driver = node.simulator.environment()
    alone = outcome(node, "bash", "-c", script + "; :", **driver)
    assert "Threads: 1\nSigIgn:" in alone[0]
    assert outcome(node, "bash", "-c", script + "; :", **driver, **shim) == alone


def test_a_program_with_no_driver_sees_no_change(rig, shim):
    program = (
        "import ctypes, ssl; me = ctypes.CDLL(None);"
        "print([hasattr(me, n) for n in ('cuInit', 'nvmlDeviceGetMemoryInfo', 'cuserid')])"
    )
    assert outcome(rig, sys.executable, "-c", program, **shim) == (
        "[False, False, True]\n",
        "",
    )


@pytest.mark.sanitized
def test_with_an_old_driver_every_call_is_only_forwarded(node, tmp_path):
    driver = compile_library(OLD_DRIVER, tmp_path / "libcuda.so.1")
    program = (
        f"from ctypes import *; d, n = CDLL('{driver}'), c_size_t();"
        "print(d.cuInit(0), d.cuMemAlloc_v2(byref(n), c_size_t(1 << 40)), n.value >> 40,"
        " d.cuMemFree_v2(n), d.cuDeviceTotalMem_v2(byref(n), 0), n.value >> 40, d.cuLaunch(1),"
        " hasattr(d, 'cuMemAllocAsync'))"
    )
    result = node.cli(
        "run", "--cores", "10", "--memory", "1Gi", "--", sys.executable, "-c", program
    )
    assert result.stdout == "0 0 1 7 0 1 8 False\n"
    [line] = result.stderr.splitlines()
    assert "driver 525" in line


def test_rtld_next_still_starts_from_the_library_that_asks(rig, tmp_path):
    library = compile_library(Path(__file__).with_name("next.c").read_text(), tmp_path / "next.so")
    # If the search began from the shim, the library would find itself and never return.
    preload = rig.preloading(SHIM, library)
    process = rig.popen([sys.executable, "-c", "import os; print(os.getpgrp())"], **preload)
    assert process.communicate(timeout=30) == (f"{process.pid + 1}\n", "")


def test_a_stub_that_would_have_loaded_the_driver_is_stood_in_for(node):
    """A stub library's call to its own exported cuInit reaches the shim, with no driver loaded."""
    program = f"import ctypes; print(ctypes.CDLL('{SHIM}').cuInit(0))"
    assert outcome(node, sys.executable, "-c", program, **node.simulator.environment()) == (
        "0\n",
        "",
    )


def looks_everything_up() -> None:
    """Prints, for each request, the status and the library and symbol that the answer lies in."""
    library, libc = Cuda().library, ctypes.CDLL(None)
    names = (*FORMS, *WITH_STREAM, "cuEventCreate", "cuNoSuchThing")
    answers = {}
    for name in names:
        for version in (11030, 12000, 13000):
            for flags in (1, 2):
                address, status, info = ctypes.c_void_p(), ctypes.c_int(), (ctypes.c_char_p * 4)()
                request = (name.encode(), ctypes.byref(address), version, ctypes.c_uint64(flags))
                old = library.cuGetProcAddress(*request)
                new = library.cuGetProcAddress_v2(*request, ctypes.byref(status))
                where = (info[0], info[2]) if libc.dladdr(address, info) else (b"", b"")
                answers[name, version, flags] = (old, new, status.value, *map(bytes.decode, where))
    print(answers)


@pytest.mark.sanitized
def test_cugetprocaddress_gives_the_drivers_own_choice_hooked(node):
    plain, shimmed = (eval(node.run(f, looks_everything_up).line()) for f in ("--no-shim", ""))
    for (name, version, flags), (*statuses, library, symbol) in shimmed.items():
        *plain_statuses, plain_library, plain_symbol = plain[name, version, flags]
        assert (statuses, symbol) == (plain_statuses, plain_symbol)
        if name in FORMS:
            assert (library, symbol) == (str(SHIM), name + FORMS[name][version])
        elif name in WITH_STREAM:
            assert (library, symbol) == (str(SHIM), name + "_ptsz" * (flags == 2))
        else:
            assert Path(library) == Path(plain_library)


def keeps_its_settings() -> None:
    def settings() -> list:
        status = Path("/proc/self/status").read_text().splitlines()
        libc = ctypes.CDLL(None)
        environment = ctypes.POINTER(ctypes.c_char_p).in_dll(libc, "environ")
        return [
            # The C library keeps signals 32 and 33 for itself, from its first thread on.
            [
                int(line.split()[1], 16) & ~(3 << 31)
                for line in status
                if line.startswith(("SigBlk", "SigIgn", "SigCgt"))
            ],
            [line for line in status if line.startswith(("Umask", "Cpus_allowed", "NoNewPrivs"))],
            [resource.getrlimit(number) for number in range(resource.RLIMIT_RTTIME + 1)],
            list(iter(iter(environment).__next__, None)),
            (Path.cwd(), os.nice(0), signal.getitimer(signal.ITIMER_REAL)),
            Path("/proc/self/timerslack_ns").read_text(),
        ]

    os.umask(0o27)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    before = settings()
    cuda = Cuda()
    cuda.use_device()
    for take in ROUTES.values():
        cuda.launch(cuda.kernel(), MS)
        take(cuda, 64 * MIB)()
    print(settings() == before, cuda.exchange_capture_mode(0).name)


def test_the_programs_own_settings_are_left_alone(node):
    assert node.run("--cores 30 --memory 2Gi", keeps_its_settings).line() == "True GLOBAL"
