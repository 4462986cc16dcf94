"""Small images made from local files, as archives that all three runtimes can load."""

import hashlib
import io
import json
import re
import subprocess
import tarfile
from pathlib import Path

from checkout import NATIVE
from gpuwarden.host.native import native_path
from runtimes.sandbox import RUNTIMES

DRIVER = native_path("sim/libcuda.so.1")
MUSL = RUNTIMES / "usr/lib/x86_64-linux-musl/libc.so"
MUSL_LOADER = "/lib/ld-musl-x86_64.so.1"
APPLETS = ("sh", "cat", "echo", "env", "find", "ls", "rm", "sleep", "touch")
OWN_PRELOAD = "/lib/its-own.so"
# Runs the tenant as a plug-in, whose calls no preload sees.
DEEP = """#include <dlfcn.h>
int main(int count, char **words) {
  int (*theirs)(int, char **) = dlsym(dlopen("/lib/tenant.so", RTLD_NOW | RTLD_DEEPBIND), "main");
  return theirs(count, words);
}"""

Files = dict[str, bytes]


def reference(image: str) -> str:
    return f"localhost/{image}:latest"


def _compile(program: Path, *flags: str) -> Path:
    source = Path(__file__).with_name("tenant.c")
    common = ["-Wall", "-Wextra", "-Werror", f"-I{NATIVE}/include", "-Wl,--allow-shlib-undefined"]
    subprocess.run(["cc", *common, source, DRIVER, *flags, "-o", program], check=True)
    return program


def libraries_of(*binaries: Path) -> Files:
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=True).stdout
    return {path: Path(path).read_bytes() for path in re.findall(r"(/\S+) \(0x", listing)}


def _tar(files: Files, links: dict[str, str]) -> bytes:
    folders = {str(folder) for path in files | links for folder in Path(path).parents[:-1]}
    entries = [(path, tarfile.DIRTYPE, b"") for path in sorted(folders - {"."})]
    entries += [(path, tarfile.REGTYPE, content) for path, content in files.items()]
    entries += [(path, tarfile.SYMTYPE, b"") for path in links]
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for path, kind, content in entries:
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.type, entry.mode, entry.size = kind, 0o755, len(content)
            entry.linkname = links.get(path, "")
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def archive(image: str, files: Files, **settings: list[str]) -> bytes:
    """In the format of `docker save`. The settings are those of an image, such as `Cmd`."""
    busybox = {"/bin/busybox": (RUNTIMES / "usr/bin/busybox").read_bytes()}
    links = {f"/bin/{applet}": "busybox" for applet in APPLETS}
    if MUSL_LOADER in files:  # The driver names glibc's loader, for which musl's can stand in.
        links["/lib/ld-linux-x86-64.so.2"] = MUSL_LOADER
    layer = _tar(busybox | files, links)
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/bin"]} | settings,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [reference(image)], "Layers": ["layer.tar"]}]
    documents = {"config.json": config, "manifest.json": manifest}
    encoded = {name: json.dumps(document).encode() for name, document in documents.items()}
    return _tar(encoded | {"layer.tar": layer}, {})


def build_images(folder: Path) -> dict[str, Path]:
    tenant = _compile(folder / "tenant")
    glibc = libraries_of(tenant, DRIVER, native_path("libgpuwarden-shim.so"))
    glibc["/bin/tenant"] = tenant.read_bytes()
    glibc["/lib/tenant.so"] = _compile(folder / "tenant.so", "-shared", "-fPIC").read_bytes()
    subprocess.run(["cc", "-xc", "-", "-o", folder / "deep"], input=DEEP, text=True, check=True)
    glibc["/bin/deep"] = (folder / "deep").read_bytes()
    on_musl = ["-nodefaultlibs", f"-L{MUSL.parent}", "-lc", f"-Wl,-dynamic-linker={MUSL_LOADER}"]
    musl_tenant = _compile(folder / "musl-tenant", *on_musl)
    library = folder / "empty.so"
    subprocess.run(["cc", "-shared", "-x", "c", "/dev/null", "-o", library], check=True)
    # With no newline after its entry, which ours must not run into.
    preload = {"/etc/ld.so.preload": OWN_PRELOAD.encode(), OWN_PRELOAD: library.read_bytes()}
    contents = {
        "glibc": glibc,
        "preloading": glibc | preload,
        "musl": {MUSL_LOADER: MUSL.read_bytes(), "/bin/tenant": musl_tenant.read_bytes()},
        "static": {},
    }
    for image, files in contents.items():
        (folder / f"{image}.tar").write_bytes(archive(image, files))
    return {image: folder / f"{image}.tar" for image in contents}
