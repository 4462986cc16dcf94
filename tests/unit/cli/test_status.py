"""How `status` lays out its tables."""

import pytest
from rich.cells import cell_len

from gpuwarden.cli.status import print_status

STATE = "share not met: a busy tenant takes no part in sharing (other); give it a share"
NAMES = ["a", "nightly-training-run", "research/llama-finetune-7d9c5b6f4-x2x9q/main", "模型-模型"]


def tenant(name: str, owner: str) -> dict:
    limits = dict.fromkeys(("policy", "priority", "weight", "ceiling")) | {"cores": 30}
    swap = {f"{place}_bytes": 1 << 30 for place in ("resident", "swapped", "unmovable")}
    use = {
        "index": 0,
        "instances": [],
        "usage": 12,
        "guarantee": 30,
        "target": 30,
        "limits": limits | {"memory": "20Gi"},
        "memory_bytes": 1 << 30,
        "memory_limit_bytes": 20 << 30,
        "memory_free_bytes": 19 << 30,
        "memory_refusals": 0,
        "enforcement": "gate",
        "reason": STATE,
        "processes": [],
        "swap": swap | {"wakes": 0, "last_wake_seconds": None},
    }
    return {"id": name, "name": name, "owner": {"name": owner}, "gpus": [use]}


def status(capsys, owner: str) -> list[str]:
    node = {"simulated": False, "dry_run": False, "problems": [], "gpus": []}
    space = {"used_bytes": 0, "allowed_bytes": 0}
    print_status(node | {"swap_space": space, "tenants": [tenant(each, owner) for each in NAMES]})
    return capsys.readouterr().out.splitlines()


@pytest.mark.parametrize("owner", ["root", "lovelace"])
@pytest.mark.parametrize("columns", [40, 80, 100, 200])
def test_names_stay_whole_and_no_word_is_lost(capsys, monkeypatch, owner, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    lines = status(capsys, owner)
    assert [line.split()[0] for line in lines if line.split(" ")[0] in NAMES] == NAMES * 2
    words = " ".join(" ".join(lines).split())
    who = "" if owner == "root" else f"{owner} "
    for name in NAMES:
        assert f"{name} {who}0 12 / 30 1024 / 20480 19456 gate {STATE}" in words
    assert max(map(cell_len, lines)) <= max(columns, 80)


def test_in_a_pipe_a_tenant_is_one_line_and_the_columns_line_up(capsys, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    rows = [line for line in status(capsys, "lovelace") if line.endswith(STATE)]
    assert [row.split()[0] for row in rows] == NAMES
    assert len(set(map(cell_len, rows))) == 1
