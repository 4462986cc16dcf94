"""Usage: add_hook.py HOOK RUNC_ARGUMENTS...  Adds our hook to the bundle that runc is given."""

import json
import os
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

STAGE = "createRuntime"


def bundle_of(arguments: Sequence[str]) -> Path:
    for argument, following in zip(arguments, [*arguments[1:], "."], strict=True):
        flag, has_value, value = argument.partition("=")
        if flag in ("--bundle", "-bundle", "-b"):
            return Path(value if has_value else following)
    return Path()


def add_hook(hook: str, config: Path) -> None:
    spec = json.loads(config.read_bytes())
    hooks = spec["hooks"] = spec.get("hooks") or {}
    stage = hooks[STAGE] = hooks.get(STAGE) or []
    if any(entry.get("path") == hook for entry in stage):
        return
    stage.append({"path": hook, "args": [hook]})
    # Replaced whole, so that a full disk cannot leave runc half a file. It can hold secrets.
    draft, before = config.with_suffix(".gpuwarden"), config.stat()
    try:
        draft.touch(mode=0o600)
        draft.write_text(json.dumps(spec))
        os.chown(draft, before.st_uid, before.st_gid)
        draft.chmod(stat.S_IMODE(before.st_mode))
        draft.replace(config)
    finally:
        draft.unlink(missing_ok=True)


if __name__ == "__main__":
    if {"create", "run"} & set(sys.argv[2:]):
        add_hook(sys.argv[1], bundle_of(sys.argv[2:]) / "config.json")
