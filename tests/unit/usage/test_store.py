import sqlite3
import time
from contextlib import closing
from datetime import datetime

import pytest

from gpuwarden.node.stored.files import DamagedError
from gpuwarden.node.usage import store as store_module
from gpuwarden.node.usage.amounts import (
    CARDS,
    DAY,
    HOUR,
    Account,
    Amounts,
    by_hour,
    day_of,
    hour_of,
)
from gpuwarden.node.usage.report import Request, make_report
from gpuwarden.node.usage.store import Store, fair_level

NOW = hour_of(1_800_000_000) + 1800
ANN, BOB = ("uid:1000", "ann"), ("uid:1001", "bob")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "usage.sqlite"


@pytest.fixture
def store(path):
    with closing(Store(path)) as opened:
        yield opened


def worked(hours: float = 1) -> Amounts:
    return Amounts(used=hours * HOUR, present=hours * HOUR)


def report(path, by="user", since=0.0, until=None, owner=None, limit=1000):
    return make_report(path, Request(by, since, until, NOW, limit, owner, {"A": 0}))


def hours(path, *arguments, **options) -> dict:
    return {row.name: row.gpu_hours for row in report(path, *arguments, **options).rows}


def test_each_grouping_adds_up_and_a_user_sees_only_their_own(store, path):
    entries = {
        Account(*ANN, "A", "train", (("team", "x"),)): worked(3),
        Account(*ANN, "B", "plain"): worked(2),
        Account(*BOB, "A", "train", (("team", "y"),)): worked(1),
        Account(CARDS, gpu="A"): Amounts(present=HOUR, energy=3.6e6),
    }
    store.add({(hour_of(NOW), account): each for account, each in entries.items()}, "")
    assert hours(path) == {"ann": 5, "bob": 1}
    assert hours(path, "gpu") == {"A": 4, "B": 2}
    assert [row.owner for row in report(path, "tenant").rows] == ["ann", "ann", "bob"]
    assert hours(path, "label:team") == {"x": 3, "y": 1}
    assert report(path, "label:team").rest.gpu_hours == 2
    assert report(path).idle_energy_kwh == 1
    cut = report(path, "tenant", limit=1)
    assert (len(cut.rows), cut.truncated, cut.rest.gpu_hours) == (1, True, 3)
    for by, name in {"user": "bob", "gpu": "A", "tenant": "train", "label:team": "y"}.items():
        own = report(path, by, owner=BOB[0])
        assert [(row.name, row.gpu_hours) for row in own.rows] == [(name, 1)]
        assert (own.total.gpu_hours, own.rest, own.idle_energy_kwh) == (1, None, None)
    assert hours(path, "label:'; DROP TABLE usage; --") == {}
    assert path.stat().st_mode & 0o077 == 0


def test_what_was_never_seen_is_null(store, path):
    store.add({(hour_of(NOW), Account(*ANN, "A", "job")): Amounts.unseen(HOUR)}, "")
    for by in ("user", "gpu"):
        (row,) = report(path, by, since=NOW - 2 * HOUR).rows
        assert row.gpu_hours is row.booked_gpu_hours is row.held_gib_hours is row.energy_kwh is None
    assert report(path, since=NOW - 2 * HOUR).unknown_card_hours == 2.5


def test_periods_that_meet_count_everything_once_after_a_roll_up(store, path):
    account = Account(*ANN, "A", "job")
    store.add({(hour_of(NOW - n * HOUR), account): worked() for n in range(20 * 24)}, "")
    store.tidy(NOW)
    for ago, start_of in ((2.3, hour_of), (12.3, day_of)):
        middle = NOW - ago * DAY
        first, second = report(path, until=middle), report(path, since=middle)
        assert first.until == second.since == start_of(middle)
        assert second.total.gpu_hours == (hour_of(NOW) - start_of(middle)) / HOUR + 1
        assert first.total.gpu_hours + second.total.gpu_hours == 20 * 24


def test_a_flood_of_names_costs_only_its_owner_and_only_detail(store, path, monkeypatch):
    monkeypatch.setattr(store_module, "MOST_NEW_DETAILS", 50)
    monkeypatch.setattr(store_module, "MOST_DETAILS", 80)
    for day in range(10, 20):
        hour = hour_of(NOW - day * DAY)
        flood = {(hour, Account(*ANN, "A", f"{day}-{n}")): worked() for n in range(100)}
        store.add(flood | {(hour, Account(*BOB, "A", f"bob-{day}")): worked(0.5)}, "")
    assert len(hours(path, "tenant")) == 510
    store.tidy(NOW)
    assert len(hours(path, "tenant")) == 80
    assert len(hours(path, "tenant", owner=BOB[0])) == 10
    assert hours(path) == {"ann": 1000, "bob": 5}


def test_the_oldest_days_go_by_count_and_not_by_the_clock(store, path, monkeypatch):
    monkeypatch.setattr(store_module, "MOST_DAYS", 5)
    store.add({(hour_of(NOW - n * DAY), Account(*ANN)): worked(n) for n in range(1, 8)}, "")
    store.tidy(NOW + 50 * 365 * DAY)
    assert hours(path) == {"ann": 1 + 2 + 3 + 4 + 5}


def test_fair_level():
    assert [fair_level([1, 10, 100], room) for room in (200, 31, 11, 0)] == [100, 20, 5, 0]


def test_a_newer_file_is_left_as_it_is(store, path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    with pytest.raises(DamagedError, match="newer gpuwarden"):
        store.bookmark()
    assert store.set_aside().read_bytes() == before
    assert store.bookmark() is None


def test_a_write_that_runs_out_of_room_leaves_nothing_behind(store, path):
    store.add({}, "before")
    store._connection.execute("PRAGMA max_page_count = 1")  # as many as it has now
    entries = {(hour_of(NOW), Account(*ANN, "A", str(n))): worked() for n in range(500)}
    with pytest.raises(sqlite3.OperationalError, match="full"):
        store.add(entries, "after")
    assert (hours(path), store.bookmark()) == ({}, "before")
    store._connection.execute("PRAGMA max_page_count = 1000")
    store.add(entries, "after")
    assert hours(path) == {"ann": 500}


def test_a_removed_file_is_made_again(store, path):
    entries = {(hour_of(NOW), Account(*ANN)): worked()}
    store.add(entries, "")
    path.unlink()
    store.add(entries, "")
    assert hours(path) == {"ann": 1}


@pytest.mark.parametrize("zone", ["IST-5:30", "CET-1CEST,M3.5.0,M10.5.0/3"])
def test_hours_fit_the_local_day(zone, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        start, end = (datetime(2026, 10, day).timestamp() for day in (25, 26))
        pieces = [(day_of(hour), seconds) for hour, seconds in by_hour(start, end - start)]
    time.tzset()
    assert pieces == [(start, HOUR)] * (25 if "CEST" in zone else 24)
