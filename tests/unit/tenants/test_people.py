"""Who is a person, and which budget each has, with a directory that can be slow or down."""

import asyncio
import threading

import pytest

from gpuwarden.discovery.layouts import places
from gpuwarden.discovery.owners import as_now_known, owner_of_uid
from gpuwarden.discovery.people import People
from gpuwarden.host import lookups, users
from gpuwarden.host.lookups import Lookups
from gpuwarden.host.users import Account
from gpuwarden.model.budget import Budget, UserRule
from gpuwarden.model.owner import Owner
from waiting import eventually

ALICE, BOB, CAROL, IN_DIRECTORY = 2001, 2002, 2003, 1_500_000_000


class Directory(dict):
    def __init__(self) -> None:
        self.up = threading.Event()
        self.up.set()

    def account(self, uid):
        self.up.wait()
        return self[uid]

    def uid(self, name):
        return {account.name: uid for uid, account in self.items()}[name]


@pytest.fixture
def directory(monkeypatch, tmp_path):
    known, staff = Directory(), frozenset({"staff"})
    known |= {ALICE: Account("alice", staff), BOB: Account("bob", staff), CAROL: Account("carol")}
    known |= {62000: Account("web", is_dynamic=True), 62001: Account("dan"), 100007: Account("eve")}
    monkeypatch.setattr(users, "accounts", Lookups(known.account))
    monkeypatch.setattr(users, "uids", Lookups(known.uid))
    monkeypatch.setattr(users, "first_person", lambda: 1000)
    monkeypatch.setattr(users, "SUBUID", tmp_path / "subuid")
    users.SUBUID.write_text("# a comment\nbroken\nalice:100000:65536\n")
    yield known
    known.up.set()


def met(uid) -> Owner:
    asyncio.run(users.accounts.wait(uid, 10))
    return owner_of_uid(uid)


def test_system_accounts_and_namespaces_have_no_budget(directory):
    people = People(Budget(cores=10))
    uids = (0, 999, 62000, 65534, 1000, 62001, IN_DIRECTORY)
    assert [uid for uid in uids if people.budget(met(uid))] == [1000, 62001, IN_DIRECTORY]
    assert people.budget(Owner(name="team")) is None


def test_a_name_beats_an_earlier_group_and_the_rest_comes_from_users(directory):
    rules = [UserRule(group="staff", cores=30), UserRule(name="bob", cores=80)]
    people = People(Budget(cores=10, ceiling=50, max_gpus=2), rules)
    budgets = [people.budget(met(uid)) for uid in (ALICE, BOB, CAROL)]
    found = [(each.cores, each.ceiling, each.max_gpus) for each in budgets]
    assert found == [(30, 50, 2), (80, 80, 2), (10, 50, 2)]
    assert People(None, rules).budget(met(CAROL)) is None


def test_while_the_directory_hangs_a_person_is_bounded_but_not_killed(directory):
    directory.up.clear()
    people = People(None, [UserRule(group="staff", memory="4Gi", on_overrun="kill")])
    alice = owner_of_uid(ALICE)
    assert asyncio.run(users.user_name(ALICE)) == alice.name == "uid 2001"
    assert (str(people.budget(alice).memory), people.budget(alice).on_overrun) == ("4Gi", "warn")
    directory.up.set()
    eventually(lambda: people.budget(alice).on_overrun == "kill")
    assert as_now_known(alice).name == "alice"


def test_a_change_of_groups_is_followed_and_an_outage_loses_nothing(directory, monkeypatch):
    people, carol = People(None, [UserRule(group="staff", cores=30)]), met(CAROL)
    monkeypatch.setattr(lookups, "FRESH_FOR", 0)
    directory[CAROL] = Account("carol", frozenset({"staff"}))
    eventually(lambda: people.budget(carol))
    directory.clear()
    people.budget(carol)
    eventually(lambda: not users.accounts._under_way)
    assert people.budget(carol).cores == 30


def test_a_subordinate_uid_is_its_holders_unless_an_account_has_it(directory):
    eventually(lambda: users.holder_of(100008) == ALICE)
    assert as_now_known(Owner(uid=100008, name="uid 100008")).uid == ALICE
    assert [users.holder_of(met(uid).uid) for uid in (100007, 165536)] == [100007, 165536]


def test_a_cgroup_that_a_user_names_is_neither_a_pod_nor_roots_container(tmp_path):
    home, key = "/user.slice/user-2001.slice/user@2001.service", "a1" * 32
    pod = "kubepods/pod0f8e1d2c-3b4a-5968-7766-554433221100"
    for name in (key, f"crio-{key}", f"cri-containerd-{key}.scope", f"docker-{key}.scope"):
        place = next(places(f"{home}/{pod}/{name}", tmp_path))
        assert (place.user, place.pod_uid) == (2001, None)
        assert place.runtime == ("docker" if "docker" in name else None)
