"""The ways in which programs come by the driver, each as a command that runs probe.c."""

import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
CUDA, NVML = "libcuda.so.1", "libnvidia-ml.so.1"
# As jemalloc has, and more than the loader keeps spare.
THREAD_STORAGE = """
__thread char bytes[3000] __attribute__((tls_model("initial-exec")));
char *mine(void) { return bytes; }
"""
# As a profiler has.
MALLOC_WRAPPER = """
void *__libc_malloc(unsigned long);
__thread int calls;
void *malloc(unsigned long size) { return calls++, __libc_malloc(size); }
"""
WAYS = (
    "dlopen",
    "linked",
    "RTLD_DEFAULT",
    "RTLD_NEXT",
    "RTLD_DEEPBIND",
    "RTLD_DEEPBIND, linked",
    "LD_PRELOAD replaced",
    "LD_PRELOAD names libcuda",
    "dlsym wrapped",
    "AddressSanitizer",
    "much thread storage",
    "malloc wrapped",
    "GPUWARDEN_AUDIT=off",
    "compat first in LD_LIBRARY_PATH",
    "LD_LIBRARY_PATH reset",
    "libcuda.so",
    "full path",
    "DT_RPATH",
)


def build_ways(folder: Path, cuda: Path, nvml: Path) -> dict[str, list[str]]:
    """Given the driver's two files."""

    def build(name: str, *flags, source=HERE / "probe.c") -> str:
        subprocess.run(["cc", source, *flags, "-ldl", "-o", folder / name], check=True)
        return str(folder / name)

    # Laid out as NVIDIA's forward-compatibility package is.
    (compat := folder / "compat").mkdir()
    versioned = Path(shutil.copy(cuda, compat / "libcuda.so.999.1"))
    for name, target in ((CUDA, versioned.name), ("libcuda.so", CUDA), (NVML, nvml)):
        (compat / name).symlink_to(target)
    (folder / "storage.c").write_text(THREAD_STORAGE)
    (folder / "malloc.c").write_text(MALLOC_WRAPPER)

    shared, linking = ("-shared", "-fPIC"), ("-DLINKED", cuda, nvml)
    names = [CUDA, NVML]
    probe, by_handle, linked = build("probe"), ["handle", *names], ["linked", *names]
    plain = [probe, *by_handle]
    with_driver = [build("linked", *linking), *linked]
    deep = build("deep", f'-DPLUGIN="{build("plugin.so", *shared)}"')
    deep_linked = build("deep-linked", f'-DPLUGIN="{build("linked.so", *shared, *linking)}"')
    library = build("library.so", *shared)
    from_library = build("from-library", source=library)  # Even its `main` is the library's.
    wrapper = build("wrapper.so", *shared, source=HERE / "wrapper.c")
    storage = build("storage.so", *shared, source=folder / "storage.c")
    malloc = build("malloc.so", *shared, source=folder / "malloc.c")
    rpath = build("rpath", *linking, f"-Wl,--disable-new-dtags,-rpath,{compat}")

    def first_in(variable: str, entry) -> list[str]:
        return ["sh", "-c", f'{variable}="$0${{{variable}:+:${variable}}}" exec "$@"', str(entry)]

    commands = (
        plain,
        with_driver,
        [probe, "default", *names],
        [from_library, "next", *names],
        [deep, *by_handle],
        [deep_linked, *linked],
        ["env", "LD_PRELOAD=libm.so.6", *plain],
        [*first_in("LD_PRELOAD", CUDA), *with_driver],
        [*first_in("LD_PRELOAD", wrapper), *plain],
        [
            "env",
            "ASAN_OPTIONS=protect_shadow_gap=0:detect_leaks=0",
            build("asan", "-fsanitize=address"),
            *by_handle,
        ],
        [*first_in("LD_PRELOAD", storage), *plain],
        [*first_in("LD_PRELOAD", malloc), *plain],
        ["env", "GPUWARDEN_AUDIT=off", *plain],
        [*first_in("LD_LIBRARY_PATH", compat), *plain],
        ["env", f"LD_LIBRARY_PATH={compat}", *plain],
        [*first_in("LD_LIBRARY_PATH", compat), probe, "handle", "libcuda.so", NVML],
        [probe, "handle", str(versioned), str(nvml)],
        [rpath, *linked],
    )
    return dict(zip(WAYS, commands, strict=True))
