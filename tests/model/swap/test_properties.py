"""What must hold at every moment of random lives on two cards."""

import random

import pytest

from memory.model_swap import CARD, GIB, ModelNode

WORDS = ("pending", "settled", "wanted", "guess", "guess_until")
SWAP_WORDS = ("swapped", "movable", "leaving", "host", "uses", "waking", "wakes", "obstacle")


@pytest.mark.parametrize("seed", range(12))
def test_room_is_never_given_twice_and_every_wait_ends(seed):
    rng = random.Random(seed)
    host = rng.choice([60, 512]) * GIB
    with ModelNode(cards=2, swap_space=rng.choice([40, 512]) * GIB, host=host) as node:
        requests = {name: rng.choice([0, 0, 8]) for name in "abcde"}
        for name, request in requests.items():
            limits = {
                "swap": name != "e",
                "priority": rng.choice(["low", "normal", "high"]),
                "memory_request": f"{request}Gi" if request else None,
            }
            for gpu in rng.choice([(0,), (1,), (0, 1), (0, 0)]):
                node.start(name, gpu=gpu, settle=0.3, **limits)

        def check():
            assert not node.driver_failures and not node.undone
            assert sum(shim.host for shim in node.shims) <= host
            for gpu in node.cards:
                here = [shim for shim in node.shims if shim.gpu == gpu]
                rooms = {shim.name: shim.limits.room for shim in here}
                going = sum(max(shim.order.least - shim.swapped, 0) for shim in here)
                assert going or sum(rooms.values()) <= CARD
            for name, request in requests.items():
                for gpu in node.cards:
                    own = [s for s in node.shims if (s.name, s.gpu) == (name, gpu)]
                    if any(shim.leaving for shim in own):
                        assert sum(s.on_card - s.leaving for s in own) >= request * GIB

        for _ in range(40):
            shim, deed = rng.choice(node.shims), rng.random()
            planned = shim.on_card + shim.swapped + sum(shim.to_allocate)
            if deed < 0.6 and planned < (3 if shim.name == "e" else 16) * GIB:
                shim.allocate(rng.randint(1, 2 if shim.name == "e" else 12))
            elif deed < 0.8:
                shim.call()
            else:
                shim.busy = not shim.busy
            node.run(rng.choice([0.02, 0.1, 1]), check)
        for shim in node.shims:
            shim.busy = False
        node.run(40, check)
        assert not any(shim.to_allocate for shim in node.shims)
        if host > 60 * GIB:
            assert not any(shim.called_at for shim in node.shims)


@pytest.mark.parametrize("seed", range(8))
def test_honest_tenants_are_served_beside_one_that_writes_anything(seed):
    rng, words = random.Random(seed), {}

    def lie(slot):
        for word, value in words.items():
            setattr(slot if word in WORDS else slot.swap, word, value)

    with ModelNode() as node:
        pair = [node.start(name, 45, swap=True, settle=1) for name in "ab"]
        liar = node.start("liar", 5, swap=True, memory="20Gi")
        liar.lie = lie
        for _ in range(8):
            for word in rng.sample(WORDS + SWAP_WORDS, 4):
                words[word] = rng.choice([0, 1, -1, 4 * GIB, 70 * GIB, 1 << 62])
            for shim in pair:
                shim.call()
                for _ in range(60):
                    node.run(0.5)
                    if not shim.called_at:
                        break
                assert not shim.called_at and liar.limits.room <= 20 * GIB
        assert not node.driver_failures
