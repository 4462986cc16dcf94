"""The product's targets, as the range that each figure must lie in. An unknown figure misses."""

from math import inf
from typing import NamedTuple


class Range(NamedTuple):
    low: float = -inf
    high: float = inf

    def holds(self, value):
        return value is not None and self.low <= value <= self.high

    def __str__(self):
        if self.low == self.high:
            return str(self.low)
        low, high = (f"{round(end, 2):g}" for end in self)
        if self.low == -inf:
            return "known" if self.high == inf else f"at most {high}"
        return f"at least {low}" if self.high == inf else f"{low} to {high}"


def near(centre, points):
    return Range(centre - points, centre + points)


def all_true(*names):
    return dict.fromkeys(names, Range(True, True))


def missed(figures, targets):
    return [name for name, target in targets.items() if not target.holds(figures.get(name))]


# Shares


def gate(share):
    return {"work": near(share, 3), "utilisation": near(share, 1), "deviation": Range(high=1)}


def settle(share):
    return {"work": near(share, 3), "utilisation": near(share, 3)}


def pause(share):
    return {"work": near(share, 2), "utilisation": near(share, 2)}


def pair(shares):
    return {f"{name}'s work": near(share, 2) for name, share in shares.items()}


def contained(share):
    return gate(share) | all_true("on the gate", "pid 1, not root", "no LD_PRELOAD")


def crowd(share):
    return {"least work": near(share, 1), "most work": near(share, 1)}


def people(names):
    return {f"{name}'s work": near(100 / len(names), 3) for name in names}


def under_mps(share):
    return {"work": near(share, 3), "reported less work": near(0, 3)} | all_true("on the gate")


TINY = {"work": Range(low=95)}
UNLIMITED = {"work": Range(low=99)} | all_true("same losses", "shim in the tenant only")
WEIGHTS = {"ratio": near(2, 0.1), "sum": Range(low=96)}
BORROWING = {"work": Range(low=97)}

# Latency, as multiples of the same requests' alone


def multiples(rank, most):
    kinds = "from arrival", "in service"
    return {f"p{rank} {kind}, times": Range(high=most) for kind in kinds}


ANSWERED = {"unanswered": Range(high=0)}
CAPPED = multiples(99, 1.1) | ANSWERED | all_true("on the gate")
# A program that cannot reach the server runs without it, and says nothing.
MPS_SERVER = all_true("server alive", "server never signalled", "every tenant its client")

# Memory

TOLERANCE_MIB = 64
PREALLOCATED = 0.75


def under_cap(cap_mib):
    return {"host sees, MiB": Range(high=cap_mib + TOLERANCE_MIB)} | all_true("not killed")


def largest_allocation(cap_mib):
    return {"with the context, MiB": near(cap_mib, TOLERANCE_MIB)} | under_cap(cap_mib)


def churn(cap_mib, preallocates):
    # Pools grow in steps of up to 32 MiB, so a full one ends short of the cap.
    least = PREALLOCATED * cap_mib if preallocates else cap_mib - 128
    targets = {"peak, MiB": Range(least, cap_mib + TOLERANCE_MIB)}
    if preallocates:  # The host's figure also has the context and the kernels in it.
        targets["at first, MiB"] = Range(least, least + 1000)
    return targets | all_true("refused in every round", "usable afterwards", "not killed")


def framework(share):
    facts = "same results", "same results while held", "shim in the tenant only", "on the gate"
    return {"work": near(share, 2)} | all_true(*facts)


OVERRUN = {"signalled, ms": Range(high=300), "dead, ms": Range()} | all_true("neighbour working")

# What the shim and the agent cost, and what they report

COMPARED = all_true("with and without the shim")
LAUNCH_COST = {"added, ns": Range(high=150)} | COMPARED | all_true("on the gate only with a share")
ALLOCATION_COST = {"added, %": Range(high=5)} | COMPARED | all_true("under a cap")
START_COST = {"added, ns": Range(high=20e6)} | COMPARED
FOOTPRINT = {"CPU, % of a core": Range(high=3), "RSS, MiB": Range(high=100)}
REPORTED = near(0, 3)  # A reported share, less the work.

RECOVERY_SECONDS = 2
CRASH = dict.fromkeys(
    ("gated works, s", "paused works, s", "last seen stopped, s"), Range(high=RECOVERY_SECONDS)
) | all_true("both keep running")

# The scheduler. A figure with a worker's name is its time.

BURST_SECONDS = 0.25  # For how long an idle tenant may save up its share.
QUANTUM_MS, BATCH_MS = 20, 1  # The first is the shortest, unless the GPU has a `turn_ms`.
TOGETHER = {("tune", "bursty"): 97, ("tune", "decoder"): 92, ("train", "train-2"): 98}
GATE_COST = {"tune": 1, "tiny": 3}


def alone(share, fill):
    return near(min(share, fill), 1)


def first_second(share):
    return Range(share - 1, share * (1 + BURST_SECONDS) + 1)


def equal_weights(unmanaged, together):
    part = 100 / len(unmanaged)
    each = {name: Range(low=min(part, time) - 1) for name, time in unmanaged.items()}
    return each | {"sum": Range(low=together)} | all_true("unmanaged was not gated")


def shares(roles, points):
    return {name: near(limits["cores"], points) for name, limits in roles.items()}


def lending(quantum_ms):
    return {
        "lent, ms": Range(high=5),
        "back, ms": Range(high=quantum_ms + BATCH_MS),
        # One kernel that slips through is not a loan.
        "borrower's time in rests": Range(low=90),
    }


def serve_first(share):
    train = {"train's time": Range(low=share - 1)} if share else {"train's work": Range(low=65)}
    latency = {"p50, times": Range(high=1.05), "p99 over the floor, ms": Range(high=0.5)}
    return latency | train | ANSWERED


def gate_cost(load):
    return {"loses, %": Range(high=GATE_COST[load])} | all_true("gated only with the limit")


def mix(entitlements):
    each = {name: near(due, 2.5) for name, due in entitlements.items()}
    return each | {"busy": Range(low=sum(entitlements.values()) - 5)}


CROWD = {"least": Range(low=3.6)}
FULL_CARD = {"busy": Range(low=97)}
CONTENDED = {"scheduler's CPU, %": Range(high=3)} | all_true("all working")
QUIET = {"scheduler's CPU, %": Range(high=0.1)}  # Nothing, but for a heartbeat.
# At a share of 10. Its own work takes up to 20, and a thread that spins takes 90 more.
HELD = {"its CPU, %": Range(high=30)} | all_true("working")
FAULT = {"longest stall, s": Range(high=RECOVERY_SECONDS)} | all_true(
    "held before", "same results", "scheduler is back"
)

# Swap

SWAP_SPEED = {
    "out, GB/s": Range(low=45),
    "back, GB/s": Range(low=45),
    "first swap, s": Range(high=1),
    "part that left, %": Range(low=98),
} | all_true("same logits")
SWAPPED_ANSWER = {"slowest, s": Range(high=0.7)} | all_true("same logits", "swapped each time")
SERVERS = {"wrong answers": Range(high=0), "p50, s": Range(), "p99, s": Range()} | ANSWERED
SERVERS |= all_true("more than the card")
TRAINERS = {"together, %": Range(low=85), "least of the card, %": Range(low=59)} | all_true(
    "both progress", "same losses"
)
RESIDENT = {"work": Range(low=99)} | all_true("shim in the tenant only", "its memory could leave")
FORCED = all_true("left while idle", "left while busy", "same results")
