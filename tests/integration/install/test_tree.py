"""Files that are not ours are changed with care."""

import os
from pathlib import Path

from gpuwarden.install.tree import Tree
from needs import need_root


def test_an_edited_file_and_its_backup_can_be_read_by_whoever_could_before(tmp_path):
    need_root()
    file, tree = tmp_path / "config", Tree(tmp_path, dry_run=False)
    file.write_text("old")
    os.chown(file, 41001, 41002)
    file.chmod(0o640)
    tree.back_up(Path("/config"))
    tree.edit(Path("/config"), b"new", "for a test")
    found = {
        each.read_text(): (status.st_uid, status.st_gid, status.st_mode & 0o777)
        for each in tmp_path.iterdir()
        if (status := each.stat())
    }
    assert found == dict.fromkeys(["old", "new"], (41001, 41002, 0o640))
