"""Each way of handing over, against what Allocate returns in the plugin that it comes from.

The values were written from `getAllocateResponse` and `apiDeviceSpecs` in NVIDIA's
k8s-device-plugin, and from `Allocate` and `main` in GKE's container-engine-accelerators.
"""

import asyncio
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuwarden.host.native import native_path
from gpuwarden.host.paths import Paths
from gpuwarden.kubernetes import host_driver
from gpuwarden.kubernetes.handover import Handover
from gpuwarden.kubernetes.injection import Injection
from gpuwarden.kubernetes.pods import PodContainer
from gpuwarden.kubernetes.protocol import messages
from gpuwarden.kubernetes.requests import RefusalError
from gpuwarden.model.gpu import Identity

GKE, OPERATOR = "home/kubernetes/bin/nvidia", "run/nvidia/driver"
DEBIAN = "usr/lib/x86_64-linux-gnu"
TOOLKIT = "etc/nvidia-container-runtime/config.toml"
OPERATORS_TOOLKIT = "usr/local/nvidia/toolkit/.config/nvidia-container-runtime/config.toml"
SPEC = "kind: nvidia.com/gpu\ndevices:\n  - name: GPU-a\n  - name: GPU-c\n"
BY_MOUNTS = "accept-nvidia-visible-devices-as-volume-mounts = true"
NO_VARIABLE = "\naccept-nvidia-visible-devices-envvar-when-unprivileged = false"
BY_CDI = '[nvidia-container-runtime]\nmode = "cdi"'
FILES = ["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset", "nvidia2", "nvidia0"]
DEVICES = [
    {"container_path": f"/dev/{name}", "host_path": f"/dev/{name}", "permissions": "rw"}
    for name in FILES
]


class Host:
    def __init__(self, folder: Path) -> None:
        self.root, self.links, self.note = folder / "host", folder / "links", folder / "note"
        self.links.mkdir()
        for name in (*FILES, "nvidia1"):
            self.path(f"dev/{name}").symlink_to("/dev/null")

    def path(self, name: str) -> Path:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return self.root / name

    def install(self, folder: str) -> None:
        self.path(f"{folder}/libc.so.6").touch()
        for name in ("libcuda", "libnvidia-ml"):
            self.path(f"{folder}/{name}.so.580.1").touch()
            self.path(f"{folder}/{name}.so.1").symlink_to(f"{name}.so.580.1")

    def handover(self, way: str) -> Handover:
        return Handover(way, "nvidia.com/gpu", self.note, self.root, self.links)

    def answer(self, way: str, **environment: str) -> dict:
        minors = {"GPU-a": 2, "GPU-b": 1, "GPU-c": 0}
        cards = [SimpleNamespace(identity=Identity(u, "A100", n)) for u, n in minors.items()]
        injection = Injection(SimpleNamespace(cards=cards), Paths(), None, None, self.handover(way))
        bare = PodContainer(name="main", environment={"GPUWARDEN_SHIM": "off"} | environment)
        return asyncio.run(injection.for_container("uid", bare, ["GPU-a", "GPU-c"]))


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def mount(inside: str, on_host: str, read_only: bool = True) -> dict:
    return {"container_path": inside, "host_path": on_host, "read_only": read_only}


def test_the_variable_is_nvidias_envvar_with_device_specs(host):
    variables = {"NVIDIA_VISIBLE_DEVICES": "GPU-a,GPU-c"}
    assert host.answer("variable") == {"envs": variables, "mounts": [], "devices": DEVICES}


def test_volume_mounts_are_nvidias(host):
    folder = "/var/run/nvidia-container-devices"
    assert host.answer("volume-mounts") == {
        "envs": {"NVIDIA_VISIBLE_DEVICES": folder},
        "mounts": [mount(f"{folder}/GPU-{each}", "/dev/null", False) for each in "ac"],
        "devices": DEVICES,
    }


def test_cdi_is_nvidias_cdi_cri_to_the_byte(host):
    sent = messages["v1beta1.ContainerAllocateResponse"](**host.answer("cdi")).SerializeToString()
    # Field 5, with a name in its field 1, and nothing else.
    assert sent == b"\x2a\x16\x0a\x14nvidia.com/gpu=GPU-a\x2a\x16\x0a\x14nvidia.com/gpu=GPU-c"


def test_device_files_on_gke_are_gkes(host):
    """But for the variable, which GKE does not set, and the right to make device files."""
    host.install(f"{GKE}/lib64")
    host.path(f"{GKE}/vulkan/icd.d").mkdir()
    assert host.handover("auto").choose(["GPU-a"]) == "variable"  # under NVIDIA's runtime
    (host.links / "libnvidia-ml.so.1").symlink_to("elsewhere")
    assert host.answer("auto") == {
        "envs": {"NVIDIA_VISIBLE_DEVICES": "void"},
        "mounts": [
            mount("/usr/local/nvidia", "/home/kubernetes/bin/nvidia"),
            mount("/etc/vulkan/icd.d", "/home/kubernetes/bin/nvidia/vulkan/icd.d"),
        ],
        "devices": DEVICES,
    }


def test_elsewhere_only_the_drivers_own_libraries_are_mounted(host):
    host.install(f"{OPERATOR}/{DEBIAN}")
    mounts = {m["container_path"]: m["host_path"] for m in host.answer("device-files")["mounts"]}
    assert mounts == {
        f"{folder}/{name}.so.{end}": f"/{OPERATOR}/{DEBIAN}/{name}.so.580.1"
        for folder in (f"/{DEBIAN}", "/usr/lib64")
        for name in ("libcuda", "libnvidia-ml")
        for end in ("1", "580.1")
    }


@pytest.mark.parametrize(
    ("files", "is_borrowed", "way"),
    [
        ({}, False, "variable"),
        ({"run/cdi/nvidia.yaml": SPEC}, False, "variable"),  # The runtime may have CDI off.
        ({TOOLKIT: BY_MOUNTS}, False, "variable"),
        ({TOOLKIT: BY_MOUNTS + NO_VARIABLE}, False, "volume-mounts"),
        ({TOOLKIT: "not toml"}, False, "variable"),
        ({"etc/cdi/nvidia.yaml": SPEC}, True, "cdi"),
        ({"etc/cdi/nvidia.yaml": SPEC, TOOLKIT: BY_CDI}, False, "variable"),
        ({"etc/cdi/nvidia.yaml": SPEC.replace("GPU-c", "GPU-d")}, True, "device-files"),
        ({"run/cdi/a.yaml": SPEC.replace("nvidia", "management.nvidia")}, True, "device-files"),
        ({OPERATORS_TOOLKIT: BY_CDI}, False, "device-files"),
    ],
)
def test_the_way_is_detected_and_noted(host, files, is_borrowed, way):
    for name, text in files.items():
        host.path(name).write_text(text)
    if is_borrowed:
        (host.links / "libnvidia-ml.so.1").symlink_to("elsewhere")
    assert host.handover("auto").choose(["GPU-a", "GPU-c"]) == way
    assert f"by {way}, because" in host.note.read_text()


def test_a_pod_that_would_have_no_driver_is_refused(host):
    with pytest.raises(RefusalError, match="the host has no driver"):
        host.answer("device-files")
    with pytest.raises(RefusalError, match="main sets NVIDIA_VISIBLE_DEVICES"):
        host.answer("variable", NVIDIA_VISIBLE_DEVICES="void")
    assert host.answer("cdi", NVIDIA_VISIBLE_DEVICES="void")["cdi_devices"]


@pytest.mark.parametrize("folder", [f"{GKE}/lib64", f"{OPERATOR}/{DEBIAN}", "usr/lib64"])
def test_the_agent_loads_the_hosts_nvml_where_its_runtime_gives_none(host, folder):
    host.install(folder)
    library = host.path(f"{folder}/libnvidia-ml.so.580.1")
    library.write_bytes(native_path("sim/libnvidia-ml.so.1").read_bytes())
    (host.links / "libcuda.so.570.1").symlink_to("an earlier driver's")
    script = f"""if True:
        import ctypes, pathlib, runpy
        borrow = runpy.run_path({host_driver.__file__!r})["borrow"]
        borrow(*map(pathlib.Path, {str(host.root), str(host.links)}))
        ctypes.CDLL("libnvidia-ml.so.1")
        print(open("/proc/self/maps").read())"""
    variables = {"LD_LIBRARY_PATH": str(host.links)}
    maps = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
    assert str(library) in maps
    assert not {"libc.so.6", "libcuda.so.570.1"} & {link.name for link in host.links.iterdir()}
