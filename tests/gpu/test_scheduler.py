"""Whether the card is never idle while someone has work, and every share is a guarantee.

The checks are numbered, for `-k test_3`. A case names its workers with `needs`; see measuring/cast.
"""

import signal
import time
from contextlib import closing
from statistics import fmean, median, stdev

import pytest

from gpuwarden.bench.harness.processes import BenchError, send, sleep_until, wait_until
from gpuwarden.bench.results.series import Window, work_rate
from gpuwarden.client import gpu_path
from measuring import derived, targets
from measuring.cast import Cast, is_paused
from measuring.entitlement import draw_mixes, entitlements
from measuring.mps_watch import watching_the_daemon
from measuring.rig import is_stopped, watch
from measuring.stage import SCHEDULER, SETTLE_SECONDS, Stage

needs = pytest.mark.needs
SHARES = (10, 30, 60)
MIXED = ("tune", "vision", "decoder", "train", "tiny", "deep", "graph", "bursty", "uneven", "copy")
MIXES = 5
LONE = 0.8  # Of the window: a lone tenant takes no turns, so it is measured sooner.
SUSPICION_SECONDS = 6  # Longer than the agent takes to call a tenant an evader.
PAUSED_SETTLE_SECONDS = 6
ROUNDS, ROUND_SETTLE_SECONDS, ROUND_SECONDS = 20, 0.05, 0.3
FAULT_SECONDS = targets.RECOVERY_SECONDS + 0.5
HIGH = {"priority": "high"}


def share(cores, **more):
    return {"cores": cores, **more}


def cases(**by_id):
    """Each has its workers and their limits."""
    every = [pytest.param(it, id=name, marks=needs(*it)) for name, it in by_id.items()]
    return pytest.mark.parametrize("roles", every)


def each_load(*loads):
    return pytest.mark.parametrize("load", [pytest.param(it, marks=needs(it)) for it in loads])


def needed_by(items):
    names = (name for item in items for mark in item.iter_markers("needs") for name in mark.args)
    return list(dict.fromkeys(names))


def pytest_generate_tests(metafunc):
    if "mix" in metafunc.fixturenames:
        given = metafunc.config.option
        loads = [load for load in MIXED if load != "copy" or not given.simulate]
        mixes = draw_mixes(given.seed, loads, MIXES)
        every = [pytest.param(it, id=str(n), marks=needs(*it)) for n, it in enumerate(mixes, 1)]
        metafunc.parametrize("mix", every)


@pytest.fixture(scope="module")
def whole_stage(open_rig, record, request):
    def check_alone(load, figures, scene):
        record.add_line(f"{load} alone", figures, {}, scene)

    with open_rig("scheduler") as rig, closing(Cast(rig)) as cast:
        cast.start(needed_by(request.session.items))
        yield Stage(rig, cast, check_alone)


@pytest.fixture
def stage(whole_stage, request):
    items, names = request.session.items, needed_by([request.node])
    later = needed_by(items[items.index(request.node) + 1 :])
    request.addfinalizer(lambda: whole_stage.cast.retire(set(names) - set(later)))
    whole_stage.cast.call_up(names)
    return whole_stage


@pytest.fixture
def window(pytestconfig):
    return pytestconfig.option.window


@pytest.fixture
def judge(stage, record, request):
    """As `check`, on one line. In every case, a tenant with the shim must stay on the gate."""

    def judge(scene, figures, wanted):
        stage.cast.replace(fallen := scene.fell_to_pause())  # The agent would remember.
        figures = figures | {"none fell to pause": not fallen}
        wanted = wanted | targets.all_true("none fell to pause")
        if missed := record.add_line(request.node.name, figures, wanted, scene):
            pytest.fail(f"missed: {', '.join(missed)}", pytrace=False)

    return judge


@pytest.mark.parametrize("cores", SHARES)
@each_load("tune", "vision", "decoder", "train", "tiny", "deep", "graph", "bursty")
def test_1_alone(stage, judge, window, load, cores):
    scene = stage.run({load: share(cores)}, LONE * window)
    judge(scene, stage.times(scene), {load: targets.alone(cores, stage.fill(load))})


@pytest.mark.parametrize("cores", SHARES)
@each_load("copy", "uneven")
def test_1_from_the_start(stage, judge, window, load, cores):
    stage.learn([load])
    seconds = SUSPICION_SECONDS if cores == 30 else LONE * window
    with stage.playing({load: share(cores)}) as began:
        scene = stage.observe([load], began + SETTLE_SECONDS, seconds)
    first = stage.time(load, work_rate(stage.cast[load].stamps, Window(began, began + 1)))
    wanted = {load: targets.alone(cores, stage.fill(load))}
    wanted["first second"] = targets.first_second(cores)
    judge(scene, stage.times(scene) | {"first second": first}, wanted)


@needs("serve")
@pytest.mark.parametrize("cores", SHARES)
def test_1_serve(stage, judge, window, cores):
    stage.learn(["serve"])
    alone, span = stage.served_alone(LONE * window)
    fill = stage.time("serve", work_rate(alone.stamps, span))
    scene = stage.serve("serve", {"serve": share(cores)}, LONE * window)[0]
    judge(scene, stage.times(scene), {"serve": targets.alone(cores, fill)})


@each_load("memset", "green", "capture")
def test_1_other_work(stage, judge, window, load):
    scene = stage.run({load: share(30)}, LONE * window)
    judge(scene, stage.times(scene), {load: targets.alone(30, stage.fill(load))})


@pytest.mark.parametrize(
    ("pair", "together"),
    [
        pytest.param(pair, together, id="+".join(pair), marks=needs(*pair))
        for pair, together in targets.TOGETHER.items()
    ],
)
def test_2_equal_weights(stage, judge, window, pair, together):
    free = stage.run({name: {} for name in pair}, window)
    unmanaged = stage.times(free)
    scene = stage.run({name: {"weight": 1} for name in pair}, window)
    times = stage.times(scene)
    figures = times | {"sum": sum(times.values())}
    figures |= {f"{name} unmanaged": it for name, it in unmanaged.items()}
    figures["unmanaged was not gated"] = all(free.mechanism(name) == "none" for name in pair)
    judge(scene, figures, targets.equal_weights(unmanaged, together))


@needs("train", "train-2")
def test_2_unequal_weights(stage, judge, window):
    scene = stage.run({"train": {"weight": 1}, "train-2": {"weight": 2}}, window)
    works = [stage.work(name, rate) for name, rate in scene.rates.items()]
    judge(scene, derived.division(*works), targets.WEIGHTS)


@cases(models={"tune": share(45), "vision": share(30), "decoder": share(25)})
def test_3_full_card(stage, judge, window, roles):
    scene = stage.run(roles, window)
    judge(scene, stage.times(scene), targets.shares(roles, 2.5))


@cases(twenty={f"long-{n}": share(4) for n in range(20)})
def test_3_crowd(stage, judge, window, roles):
    # Each completes only four kernels a second, and first spends what it saved.
    scene = stage.run(roles, 2 * window, settle=1.5)
    times = stage.times(scene).values()
    judge(scene, {"least": min(times), "most": max(times), "sum": sum(times)}, targets.CROWD)


@pytest.mark.parametrize("cores", [20, 70])
@cases(one={"deep": {}}, three={"deep": {}, "deep-2": {}, "deep-3": {}})
@needs("tune")
def test_4_beside_no_limit(stage, judge, window, roles, cores):
    held = {"tune": share(cores)}
    scene = stage.run(held | roles, window)
    figures = stage.times(scene) | {"busy": scene.card["busy"]}
    judge(scene, figures, targets.shares(held, 2) | targets.FULL_CARD)


@needs("tune", "bursty")
def test_4_beside_high(stage, judge, window):
    held = {"tune": share(45)}
    scene = stage.run(held | {"bursty": HIGH}, window)
    judge(scene, stage.times(scene), targets.shares(held, 2))


@cases(two={"train-paused": share(50), "deep-paused": share(25)})
def test_4_paused(stage, judge, window, roles):
    # deep queues 300 ms at a time, which is over a second of its share.
    scene = stage.run(roles, 8 * window, settle=PAUSED_SETTLE_SECONDS)
    figures = stage.times(scene) | {"paused": all(scene.mechanism(it) == "pause" for it in roles)}
    judge(scene, figures, targets.shares(roles, 2) | targets.all_true("paused"))


@cases(
    elastic={"borrower": share(30, policy="elastic"), "lender": share(70, policy="elastic")},
    strict={"borrower": {}, "lender": share(70)},
)
def test_5_lending(stage, judge, window, roles):
    with stage.playing(roles) as began:
        scene = stage.observe(roles, began + SETTLE_SECONDS, 1.2 * window)
    lender, borrower = stage.cast["lender"], stage.cast["borrower"]
    bursts = [it for it in lender.call("moments") if it[0] >= scene.window.start]
    kernel_ms = borrower.reports["ready"]["facts"]["kernel_ms"]
    figures = derived.lending(bursts, borrower.call("moments"), kernel_ms)
    gpu = stage.rig.agent.client.request("GET", gpu_path(stage.rig.card.uuid))
    judge(scene, figures, targets.lending(gpu["turn_ms"] or targets.QUANTUM_MS))


@cases(idle={"train": share(30, policy="elastic"), "lender": share(70, policy="elastic")})
def test_5_borrowing(stage, judge, window, roles):
    stage.learn(["train"])
    with stage.playing(roles, idle=["lender"]) as began:
        scene = stage.observe(roles, began + SETTLE_SECONDS, LONE * window, idle=["lender"])
    judge(scene, {"work": stage.work("train", scene.rates["train"])}, targets.BORROWING)


def serve_beside(stage, server, trainer, limits, seconds):
    """Against serve and train alone, without MPS."""
    stage.learn(["train"])
    alone = derived.latency_ms(*stage.served_alone(seconds / 2))
    scene, trace, span = stage.serve(server, {trainer: limits, server: HIGH}, seconds)
    asked = trace.asked_in(span)
    figures = derived.in_service(derived.latency_ms(trace, span), alone)
    figures["train's work"] = stage.work(trainer, scene.rates[trainer])
    figures["train's time"] = stage.time(trainer, scene.rates[trainer])
    figures |= {"requests": len(asked), "unanswered": sum(not it.tokens for it in asked)}
    return scene, figures


@needs("serve", "train", "profiled-outside")
@pytest.mark.parametrize("cores", [None, 40], ids=["no-share", "40"])
def test_6_serve_first(stage, judge, window, cores):
    limits = share(cores) if cores else {}
    scene, figures = serve_beside(stage, "serve", "train", limits, 3 * window)
    profiled = stage.cast["profiled-outside"]
    profiled.timeout = 30
    try:
        median, longest = profiled.call("waits_ms")
    except BenchError as error:  # The other figures still stand.
        print(f"\n{error}")
    else:
        # A request that arrives as that kernel begins must wait for all of it.
        floor = figures["p50 alone, ms"] + longest
        figures["floor of p50, times"] = 1 + median / figures["p50 alone, ms"]
        figures |= {"floor, ms": floor, "p99 over the floor, ms": figures["p99, ms"] - floor}
    judge(scene, figures, targets.serve_first(cores))


@needs("serve", "train", "serve-mps", "train-mps")
def test_6_under_mps(stage, judge, window):
    clients = [stage.cast[name] for name in ("serve-mps", "train-mps")]
    with watching_the_daemon(stage.rig, stage.cast.mps, clients) as server:
        scene, figures = serve_beside(stage, "serve-mps", "train-mps", {}, 3 * window)
    judge(scene, figures | server, targets.ANSWERED | targets.MPS_SERVER)


@cases(tune={"tune": share(99)}, tiny={"tiny": share(80)})
def test_7_cost(stage, judge, roles):
    """In one process, with and without the limit. Each round reverses the last one's order."""
    ((name, limits),) = roles.items()
    ways, scenes = [("none", {}), ("gate", limits)], {"none": [], "gate": []}
    with stage.playing({name: {}}) as began:
        sleep_until(began + SETTLE_SECONDS)
        for _ in range(ROUNDS):
            for way, given in ways:
                stage.limit(name, given)
                wait_until(lambda it=way: stage.status(name).get("enforcement") == it, 1, 0.02)
                start = time.monotonic() + ROUND_SETTLE_SECONDS
                scenes[way].append(stage.observe([name], start, ROUND_SECONDS))
            ways.reverse()
    rounds = zip(scenes["gate"], scenes["none"], strict=True)
    losses = [100 * (1 - gated.rates[name] / free.rates[name]) for gated, free in rounds]
    figures = {"loses, %": fmean(losses), "give or take": stdev(losses) / ROUNDS**0.5}
    figures["median round"] = median(losses)
    figures["gated only with the limit"] = all(
        scene.mechanism(name) == way for way in scenes for scene in scenes[way]
    )
    judge(scenes["gate"][-1], figures, targets.gate_cost(name))


@cases(
    weights={"tune": {"weight": 1}, "decoder": {"weight": 1}},
    shares={"tune": share(45), "vision": share(30), "graph": share(25)},
)
def test_7_contended(stage, judge, window, roles):
    with stage.playing(roles) as began:
        scene = stage.observe(roles, began + SETTLE_SECONDS, window / 2)
    figures = {"scheduler's CPU, %": scene.scheduler_cpu, "all working": all(scene.rates.values())}
    judge(scene, figures, targets.CONTENDED)


@cases(idle={"tune": share(45), "graph": share(25)})
def test_7_quiet(stage, judge, window, roles):
    with stage.playing(roles, idle=roles) as began:
        scene = stage.observe(roles, began + 1.5, window, idle=roles)
    judge(scene, {"scheduler's CPU, %": scene.scheduler_cpu}, targets.QUIET)


@each_load("tune", "flood")
def test_7_held(stage, judge, window, load):
    """tune waits for the card, and flood for room in its stream."""
    with stage.playing({load: share(10)}) as began:
        scene = stage.observe([load], began + SETTLE_SECONDS, window / 2)
    judge(scene, {"its CPU, %": scene.cpu[load], "working": scene.rates[load] > 0}, targets.HELD)


def test_8_mix(stage, judge, window, mix):
    scene = stage.run(mix, 4 / 3 * window, settle=1)
    due = entitlements(mix, {name: stage.fill(name) for name in mix})
    limits = {name: ",".join(f"{k}={v}" for k, v in it.items()) for name, it in mix.items()}
    figures = {"mix": " ".join(f"{name}({it})" for name, it in limits.items())}
    judge(scene, figures | stage.times(scene) | {"busy": scene.card["busy"]}, targets.mix(due))


@needs("ordered", "ordered-2", "ordered-paused")
@pytest.mark.parametrize("blow", ["SIGSTOP", "SIGKILL"])
@pytest.mark.parametrize("victim", ["scheduler", "agent"])
def test_9_fault(stage, judge, victim, blow):
    """The stall includes the return to normal: a stopped victim goes on, and an agent restarts."""
    roles = {name: share(10) for name in ("ordered", "ordered-2", "ordered-paused")}
    agent, paused = stage.rig.agent, next(stage.cast[it] for it in roles if is_paused(it))
    stage.learn(roles)
    with stage.playing(roles) as began:
        before = stage.times(stage.observe(roles, began + SETTLE_SECONDS, 1))
        if not (struck := stage.schedulers() if victim == "scheduler" else agent.processes()[:1]):
            raise BenchError(f"the agent has no child named {SCHEDULER}")
        # The gates are shut nine tenths of the time, and the two are never open together.
        wait_until(lambda: not is_stopped(paused.process), 1, 0.001)
        was_stopped = wait_until(lambda: is_stopped(paused.process), 3, 0.001)
        try:
            send(struck, signal.Signals[blow])
            fault = watch(time.monotonic(), FAULT_SECONDS)
        finally:
            send(struck, signal.SIGCONT)
        agent.open()
        is_back = wait_until(stage.schedulers, 2, 0.1)
        scene = stage.observe(roles, time.monotonic() + SETTLE_SECONDS, 1)
    whole, workers = Window(fault.start, scene.window.end), [stage.cast[name] for name in roles]
    figures = {
        "longest stall, s": max(derived.longest_stall(it.stamps, whole) for it in workers),
        "held before": was_stopped and max(before[it] for it in roles if not is_paused(it)) < 20,
        "same results": all(worker.call("was_always_right") for worker in workers),
        "scheduler is back": is_back,
    }
    for name, worker in zip(roles, workers, strict=True):
        figures[f"{name} meanwhile"] = stage.time(name, work_rate(worker.stamps, fault))
    judge(scene, figures, targets.FAULT)
