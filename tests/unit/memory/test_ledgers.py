"""Which tenants are given the same ledger."""

from gpuwarden.enforce.ledgers import Ledgers


def test_a_tenant_whose_owner_changes_shares_nothing_with_the_old_one():
    ledgers = Ledgers(lambda: None)
    for tenant, person in (("a", "ada"), ("b", "ada"), ("c", "bob")):
        ledgers.set_person(tenant, person)
    shared, bobs = ledgers.of("a"), ledgers.of("c")
    assert ledgers.of("b") is shared is not bobs
    ledgers.set_person("b", "bob")
    assert ledgers.of("b") is bobs
    assert ledgers.of("a") not in (shared, bobs, None)
    for tenant in "abc":
        ledgers.forget(tenant)
    assert not ledgers.by_person
