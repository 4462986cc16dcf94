"""A CDI spec for each claim, which tells the runtime what its containers are given."""

import json
from collections.abc import Mapping
from pathlib import Path

from gpuwarden.host import atomic
from gpuwarden.kubernetes.pods import Document

KIND = "gpuwarden.io/claim"
VERSION = "0.5.0"  # The first with hostPath, and with names that begin with a digit.
PREFIX = "gpuwarden-claim-"


def build_spec(
    uid: str, answers: Mapping[str, Document]
) -> tuple[Document, dict[str, tuple[str, ...]]]:
    """From what a device plugin would answer for each request. Also gives each one's CDI names."""
    devices = [
        {"name": f"{uid}-{request}", "containerEdits": _edits(answer)}
        for request, answer in answers.items()
    ]
    ids = {
        request: (*(d["name"] for d in answer.get("cdi_devices", ())), f"{KIND}={uid}-{request}")
        for request, answer in answers.items()
    }
    return {"cdiVersion": VERSION, "kind": KIND, "devices": devices}, ids


def _edits(answer: Document) -> Document:
    return {
        "env": [f"{name}={value}" for name, value in answer.get("envs", {}).items()],
        "mounts": [
            {
                "hostPath": each["host_path"],
                "containerPath": each["container_path"],
                "options": ["rbind", "nosuid", "ro" if each["read_only"] else "rw"],
            }
            for each in answer.get("mounts", ())
        ],
        "deviceNodes": [
            {
                "hostPath": each["host_path"],
                "path": each["container_path"],
                "permissions": each["permissions"],
            }
            for each in answer.get("devices", ())
        ],
    }


def write_specs(folder: Path, specs: Mapping[str, Document]) -> None:
    """Leaves just these of ours, by the claim's UID. Raises OSError."""
    wanted = {folder / f"{PREFIX}{uid}.json": json.dumps(s).encode() for uid, s in specs.items()}
    for path in set(folder.glob(f"{PREFIX}*.json")) - wanted.keys():
        path.unlink(missing_ok=True)
    for path, content in wanted.items():
        if not path.exists() or path.read_bytes() != content:
            atomic.write(path, content, 0o644)
