"""SELinux labels for the files that containers are given."""

import os
from contextlib import suppress
from pathlib import Path

ATTRIBUTE = "security.selinux"
# With no categories, so that every container may use it, as after `--volume ...:z`.
SHARED = b"system_u:object_r:container_file_t:s0\0"


def share_with_containers(*paths: Path) -> None:
    """Without SELinux, or its policy for containers, this is refused or means nothing."""
    for path in paths:
        with suppress(OSError):
            os.setxattr(path, ATTRIBUTE, SHARED, follow_symlinks=False)
