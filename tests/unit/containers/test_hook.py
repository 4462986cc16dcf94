"""Which containers the OCI hook gives the shim."""

import pytest

from gpuwarden.inject import hook


def with_variables(*variables: str) -> dict:
    return {"process": {"env": list(variables)}}


@pytest.mark.parametrize(
    ("spec", "wanted"),
    [
        (with_variables("PATH=/bin"), False),
        (with_variables("NVIDIA_VISIBLE_DEVICES=void"), False),
        (with_variables("NVIDIA_VISIBLE_DEVICES=all"), True),
        (with_variables("NVIDIA_VISIBLE_DEVICES=all", "GPUWARDEN_SHIM=off"), False),
        (with_variables("GPUWARDEN_SHIM=on"), True),
        ({"hooks": {"prestart": [{"path": "/usr/bin/nvidia-container-runtime-hook"}]}}, True),
        ({"hooks": {"prestart": None}, "linux": {"devices": [{"path": "/dev/nvidia0"}]}}, True),
    ],
)
def test_only_a_container_with_a_sign_of_a_gpu_gets_the_shim(spec, wanted):
    assert hook.wants_shim(spec, always=False) == wanted


def test_the_hooks_folder_asks_for_the_containers_own_selinux_label():
    label = "system_u:object_r:container_file_t:s0:c1,c2"
    assert hook.tmpfs_options({"linux": {"mountLabel": label}}).endswith(f',context="{label}"')
    for unlabelled in ({}, {"linux": None}, {"linux": {"mountLabel": ""}}):
        assert "context" not in hook.tmpfs_options(unlabelled)
