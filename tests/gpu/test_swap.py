"""Whether swap is as quick as the link, and never wrong.

It needs Transformers, Accelerate, a card of 80 GB or more, about 100 GiB of host memory and 14 GB
in /tmp. Tests 1 to 3 should take about seven minutes, and so should 4 and 5.

The model is Llama at 7B in bf16, with random weights. An answer is the next token's logits for a
prompt of 64 tokens. A neighbour without swap forces each swap by allocating all that it is told is
free, and its ballast makes a larger card the size of an H100.
"""

import math
import time
from contextlib import suppress
from statistics import median

import pytest

from gpu_loads.stand_in import PIECE, PIECES
from gpu_loads.swapping import PROMPTS
from gpuwarden.bench.harness.processes import BenchError
from gpuwarden.bench.harness.workers import dismiss
from gpuwarden.bench.results.series import percentile, work_rate
from gpuwarden.text import MIB
from measuring import targets
from measuring.crowding import H100_MIB, MARGIN_MIB, SWAP, Crowding, prepare, rest
from measuring.rig import shim_only_in, watch

ROUNDS = 5
SERVERS, REQUESTS_A_SECOND, TAIL_SECONDS = 8, 0.2, 2
TRAINERS_PART = 0.6
# The weights of each model. A simulated card is shrunk until the stand-ins overflow it as much.
LLAMA_MIB, STAND_IN_MIB, CONTEXT_MIB = 12852, PIECES * PIECE // MIB, 518

VARIABLES = {
    "JAX_PLATFORMS": "cuda",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_DEBUG": "WARN",
}
ALLOCATORS = {
    "native": "backend:native",
    "expandable": "expandable_segments:True",
    "cudaMallocAsync": "backend:cudaMallocAsync",
}
PROGRAMS = {
    "pointers": ("stand_in:Pointers",),
    **dict.fromkeys(ALLOCATORS, ("torch_features:Temporaries", "torch")),
    "graphs": ("torch_features:Graphed", "torch"),
    "shared": ("torch_features:Shared", "torch"),
    "nccl": ("torch_features:Nccl", "torch"),
    "jax": ("jax_load:Jax", "jax"),
    "cupy": ("cupy_load:CuPy", "cupy"),
}
LEAST_LEFT_MIB = 100  # Each of them has at least 128 in use.


@pytest.fixture
def card(rig):
    return Crowding(rig)


def weights_mib(rig):
    return STAND_IN_MIB if rig.site.simulated else LLAMA_MIB


def speed(mib, seconds):
    return mib * MIB / seconds / 1e9 if seconds else 0


def test_1_speed(rig, card, check):
    (facts,) = prepare(server := card.model("Chat", SWAP))
    card.leave_free(64)  # So that the push is about the size of the model.
    outs, backs, sizes, answers = [], [], [], set()
    for _ in range(ROUNDS):
        rest()
        seconds, mib = card.push_out(server)
        card.give_way()
        rest()
        outs.append(seconds)
        sizes.append(mib)
        backs.append(server.call("touch"))
        answers.add(server.call("ask")[1])
    # It keeps its host pages from its second swap on.
    figures = {
        "out, GB/s": median(map(speed, sizes[2:], outs[2:])),
        "back, GB/s": median(map(speed, sizes[2:], backs[2:])),
        "first swap, s": outs[0],
        "part that left, %": 100 * min(sizes) / weights_mib(rig),
        "same logits": answers == {facts["answers"][0]},
        "each out, s": outs,
        "each back, s": backs,
        "each size, MiB": sizes,
    }
    check(figures | card.troubles(), targets.SWAP_SPEED)


def test_2_answer(rig, card, check):
    servers = [card.model("Chat", SWAP, seed) for seed in range(2)]
    right = [facts["answers"][0] for facts in prepare(*servers)]
    whole = [rig.held_mib(server) for server in servers]
    resident = min(servers[0].call("ask")[0] for _ in range(3))
    card.leave_free(0)
    card.neighbour.call("ballast", int(0.98 * weights_mib(rig)))  # Now only one of them fits.
    times, missing, are_right = [], [], []
    for turn in range(2 * ROUNDS + 1):
        rest()
        which = turn % 2
        missing.append(whole[which] - rig.held_mib(servers[which]))
        seconds, answer = servers[which].call("ask")
        times.append(seconds)
        are_right.append(answer == right[which])
    # The first only settles who is out, and each then pins its host pages twice.
    figures = {
        "slowest, s": max(times[5:]),
        "median, s": median(times[5:]),
        "slowest while pinning, s": max(times[1:5]),
        "resident, s": resident,
        "swapped each time": min(missing[1:]) > 0.85 * weights_mib(rig),
        "same logits": all(are_right),
        "each, s": times,
        "each had out, MiB": missing,
    }
    check(figures | card.troubles(), targets.SWAPPED_ANSWER)


def test_3_eight(rig, card, check, seconds, pytestconfig):
    simulated, span = rig.site.simulated, seconds(180)
    small = MARGIN_MIB + SERVERS * CONTEXT_MIB + 5.5 * STAND_IN_MIB
    alone = card.model("Chat", None)
    servers = [card.model("Chat", SWAP, seed) for seed in range(SERVERS)]
    prepare(alone)
    right = [alone.call("answers_of", seed) for seed in range(SERVERS)]
    dismiss([alone])
    card_mib = card.shrink_to(small if simulated else H100_MIB)
    # Each is sized while it is whole. The rest only import meanwhile.
    in_all = sum(prepare(server) and rig.held_mib(server) for server in servers)
    for number, server in enumerate(servers):
        rate = max(REQUESTS_A_SECOND, 1 / span)
        server.call("schedule", pytestconfig.option.seed + number, [span], rate, TAIL_SECONDS)
    for server in servers:
        server.go()
    times, wrong, unanswered = [], 0, 0
    for server, answers in zip(servers, right, strict=True):
        served = server.expect("served", span + server.timeout)["answers"]
        times += [tokens[-1] - arrived if tokens else math.inf for arrived, tokens in served]
        unanswered += sum(not tokens for _, tokens in served)
        given = server.call("answers_given")
        wrong += sum(answer != answers[n % PROMPTS] for n, answer in enumerate(given))
    figures = {f"p{rank}, s": percentile(times, rank) for rank in (50, 90, 99, 100)}
    figures |= {"requests": len(times), "wrong answers": wrong, "unanswered": unanswered}
    figures |= {"in all, GiB": in_all / 1024, "more than the card": in_all > card_mib}
    figures["the models differ"] = len({answers[0] for answers in right}) == SERVERS
    check(figures | card.troubles(), targets.SERVERS | targets.all_true("the models differ"))


def test_3_checkpoint(card, check):
    (facts,) = prepare(server := card.model("Chat", None))
    out, back = card.neighbour.call("checkpoint", server.process.pid)
    seconds, answer = server.call("ask")
    figures = {"out, s": out, "back, s": back, "out, back and an answer, s": out + back + seconds}
    check(figures | {"same logits": answer == facts["answers"][0]}, targets.all_true("same logits"))


def test_3_reload(rig, card, check):
    prepare(server := card.model("Chat", None))
    figures = {"to an answer, s": server.call("reload", str(rig.site.scratch))}
    check(figures, dict.fromkeys(figures, targets.Range()))


def test_4_trainers(rig, card, check, seconds):
    alone = card.model("Learning", None)
    trainers = [card.model("Learning", SWAP) for _ in range(2)]
    small = MARGIN_MIB + 2 * CONTEXT_MIB + 8 * STAND_IN_MIB
    card_mib, parts = card.shrink_to(small if rig.site.simulated else H100_MIB), []
    for trainer in trainers:
        prepare(trainer)
        if (more := int(TRAINERS_PART * card_mib - rig.held_mib(trainer))) > 0:
            trainer.call("grow", more)
        parts.append(100 * rig.held_mib(trainer) / card_mib)
    window = watch(max(trainer.go() for trainer in trainers), seconds(90))
    for trainer in trainers:  # Both, since one that is swapped out stops only in its turn.
        trainer.send("halt")
    for trainer in trainers:
        trainer.expect("halted")
    rates = [work_rate(trainer.stamps, window) for trainer in trainers]
    losses = [trainer.call("losses_to", 0) for trainer in trainers]
    troubles = card.troubles()
    dismiss(trainers)
    prepare(alone)
    rate_alone = alone.rate(watch(alone.go() + 1, seconds(10)))
    alone.halt()
    right = alone.call("losses_to", max(map(len, losses)))
    works = [100 * rate / rate_alone for rate in rates]
    figures = {
        "together, %": sum(works),
        "both progress": min(works) > 10,
        "same losses": all(each == right[: len(each)] for each in losses),
        "least of the card, %": min(parts),
        "each, %": works,
        "steps": [len(each) for each in losses],
        "last losses": [each[-1] for each in losses],
        "alone, at those steps": [right[len(each) - 1] for each in losses],
    }
    check(figures | troubles, targets.TRAINERS)


@pytest.mark.parametrize("resident", ["Answering", "Tune"])
def test_5_resident(rig, card, check, seconds, resident):
    """One is bound by its launches, and the other by the card."""

    def start(options):
        if resident == "Answering":
            return card.model(resident, options)
        return card.start("tune", rig.program("models:Tune", "torch", "transformers"), options)

    plain, tenant = start(None), start(SWAP)
    prepare(plain, tenant)
    figures = rig.alternate(plain, tenant, int(seconds(12)), 0.6)
    figures["shim in the tenant only"] = shim_only_in(tenant, plain)
    figures["its memory could leave"] = card.push_out(tenant)[1] > LEAST_LEFT_MIB
    check(figures | card.troubles(), targets.RESIDENT)


@pytest.fixture(scope="module")
def twins(open_rig, selected):
    """Each program without the shim and with swap. They get ready at once, and then idle."""
    with open_rig("swapped-programs") as rig:
        card, twins = Crowding(rig), {}
        for name in selected("swapper"):
            with suppress(pytest.skip.Exception):  # Its own test says so.
                command = rig.program(*PROGRAMS[name], allocator=name)
                allocator = {"PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS.get(name, "backend:native")}
                ways = (None, SWAP)
                twins[name] = [
                    card.start(name, command, it, **VARIABLES | allocator) for it in ways
                ]
        workers = [worker for both in twins.values() for worker in both]
        for step in (lambda it: it.send("prepare"), lambda it: it.expect("ready")):
            for worker in workers:
                with suppress(BenchError):  # Likewise.
                    step(worker)
        for worker in [card.neighbour, *workers]:
            worker.timeout = 40  # So that one that hangs leaves time for the rest.
        yield card, twins


@pytest.mark.parametrize("swapper", PROGRAMS)
def test_5_same_results(check, twins, swapper):
    card, twins = twins
    card.rig.program(*PROGRAMS[swapper])
    plain, tenant = twins[swapper]
    try:
        facts_alone, facts = (worker.expect("ready")["facts"] for worker in (plain, tenant))
        tenant.call("carry_on", 1)  # An earlier case's push has swapped it out too.
        rest()
        idle = card.push_out(tenant)
        card.give_way()
        tenant.go()
        tenant.rate(watch(time.monotonic(), 0.3))
        busy = card.push_out(tenant)
        card.give_way()
        tenant.rate(watch(time.monotonic(), 0.3))
        tenant.halt()
        steps = 1 + int(tenant.stamps[-1][1])
        figures = {
            "version": facts["version"],
            "same at first": facts["digest"] == facts_alone["digest"],
            "same results": tenant.call("carry_on", 0) == plain.call("carry_on", steps),
            "left while idle": idle[1] > LEAST_LEFT_MIB,
            "left while busy": busy[1] > LEAST_LEFT_MIB,
            "steps": steps,
            "pushes, s and MiB": [idle, busy],
        }
        if swapper == "pointers":
            figures |= {"answers": tenant.call("answers"), "alone": plain.call("answers")}
    finally:
        with suppress(BenchError):
            card.give_way()
        dismiss([plain, tenant])
    proofs = facts["proofs"]
    check(figures | proofs | card.troubles(), targets.FORCED | targets.all_true(*proofs))
