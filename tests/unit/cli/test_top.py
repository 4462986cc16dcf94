"""The layout of `top`, on made-up nodes."""

import pytest
from rich.cells import cell_len

from gpuwarden.cli.top_screen import Screen
from gpuwarden.cli.top_view import View


def made_up(count: int, name: str = "t") -> dict:
    use = {
        "index": 0,
        "usage": 100.0,
        "target": 30.0,
        "enforcement": "pause",
        "share_unmet": False,
        "memory_bytes": 140_000 << 20,
        "memory_limit_bytes": 140_000 << 20,
        "memory_refusals": 12345,
        "reason": "a long reason " * 9,
        "limits": dict.fromkeys(("policy", "priority", "weight", "ceiling")),
    }
    gpu = dict.fromkeys(("utilization", "memory_used_bytes", "memory_total_bytes"))
    gpu |= {"index": 0, "name": "NVIDIA H100 80GB HBM3", "policy": "strict", "problems": []}
    gpu["vitals"] = {"power_watts": None, "temperature_celsius": None}
    series = {"gpu": 0, "usage_percent": [None, 0, 100] * 50, "target_percent": [30] * 150}
    return {
        "simulated": True,
        "dry_run": True,
        "gpus": [gpu],
        "tenants": [{"id": str(n), "name": name, "gpus": [use]} for n in range(count)],
        "events": [{"time": 0, "tenant": name, "message": "long " * 50}],
        "history": {"interval_seconds": 1, "gpus": [], "tenants": [series | {"id": "0"}]},
    }


@pytest.mark.parametrize("size", [(80, 24), (200, 60), (30, 8)], ids=str)
@pytest.mark.parametrize("count", [0, 3, 160])
def test_a_frame_fits_its_terminal(count, size):
    lines = Screen(made_up(count, "训练" * 40 + "\n\x1b[2J"), *size).render().plain.split("\n")
    assert len(lines) <= size[1] and max(map(cell_len, lines)) <= size[0]
    assert len({cell_len(line.partition("│")[0]) for line in lines if "│" in line}) <= 1
    assert all(line.isprintable() for line in lines)


def test_policy_weight_and_priority_show_where_they_are_set():
    node = made_up(1)
    node["gpus"][0]["policy"] = "elastic"
    node["tenants"][0]["gpus"][0]["limits"] |= {"priority": "low", "weight": 2}
    frame = Screen(node, 80, 24).render().plain
    assert "busy elastic" in frame and "low, weight 2  " in frame


def test_swap_fits_beside_the_chart_and_shows_even_on_one_line():
    sizes = {f"{place}_bytes": 140_000 << 20 for place in ("resident", "swapped", "unmovable")}
    node = made_up(18) | {"swap_space": {"used_bytes": 1 << 30, "allowed_bytes": 2 << 30}}
    assert "swap" not in Screen(node, 80, None).render().plain
    node["gpus"][0]["swap"] = sizes
    node["tenants"][0]["gpus"][0]["swap"] = sizes | {"last_wake_seconds": 12.5, "obstacle": None}
    node["tenants"][1]["waits_for"] = "its turn"
    tall, short = (Screen(node, 80, height).render().plain for height in (None, 24))
    assert "140000 resident, 140000 swapped" in tall and "unmovable, woke in 12.500 s" in tall
    assert (short.count("% swapped"), short.count("% waiting")) == (17, 1)
    assert "swap space 1.0 / 2.0 GiB" in short


def test_tenants_get_one_line_each_before_any_is_left_out():
    def rows(count: int, height: int | None = 24) -> str:
        return Screen(made_up(count), 80, height).render().plain

    assert "12345 refused" in rows(3) and "100 / 30 % pause" in rows(3)
    assert rows(18).count("pause") == 18 and "refused" not in rows(18)
    assert "1-20 of 161" in rows(160) and rows(160, None).count("pause") == 160


def lab() -> dict:
    """As an ordinary user is shown other people's tenants."""
    node = made_up(0) | {"history": {"interval_seconds": 1, "gpus": [], "tenants": []}}
    jobs = [("a", "zoe", 5, 300, None), ("b", "ann", None, 100, 7300), ("c", "zoe", 60, 200, 0)]
    for name, owner, usage, mib, idle in jobs:
        use = {"index": 0, "usage": usage, "memory_bytes": mib << 20, "limits": None}
        use |= {"idle_seconds": idle} if idle is not None else {}
        tenant = {"id": name, "name": f"job-{name}", "owner": {"name": owner}, "gpus": [use]}
        node["tenants"].append(tenant)
    return node


def rows_after(keys: bytes, node: dict, view: View | None = None) -> list[list[str]]:
    view = view or View()
    assert view.press(keys)
    frame = Screen(node, 80, 24, view).render().plain
    return [line.partition("│")[0].split() for line in frame.split("\n") if " % " in line]


@pytest.mark.parametrize(
    ("presses", "order"), [*enumerate(["abc", "cab", "acb", "bca", "bac", "abc"])]
)
def test_each_order_puts_the_largest_first_and_the_unknown_last(presses, order):
    rows = rows_after(b"s" * presses, lab())[1:]
    assert [row[0] for row in rows] == [f"job-{name}" for name in order]
    assert ["job-b", "ann", "100", "2h", "?", "/", "-", "%"] in rows


def test_users_are_shown_with_their_totals_in_the_same_order():
    rows = rows_after(b"uss", lab())
    assert [row[0] for row in rows] == ["zoe", "job-a", "job-c", "ann", "job-b"]
    assert rows[0][:3] == ["zoe", "500", "65"] and rows[3][:4] == ["ann", "100", "2h", "?"]


def test_scrolling_reaches_every_tenant_and_stops_at_both_ends():
    node, view = made_up(100), View()
    for tenant in node["tenants"]:
        tenant["name"] = tenant["id"].zfill(2)

    def names(keys: bytes) -> list[str]:
        return [row[0] for row in rows_after(keys, node, view)]

    assert names(b"\x1b[A")[0] == "GPU" and names(b"\x1bOB\x1b[B")[0] == "01"
    assert names(b"\x1b[6~")[0] == "21" and names(b"\x1b[F")[-1] == "99"
    assert names(b"jjj")[-1] == "99" and names(b"k")[-1] == "98" and names(b"g")[0] == "GPU"
    assert view.press(b"\x1bOQ") and not view.press(b"jq")
