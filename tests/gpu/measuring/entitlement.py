"""What the manual promises each of several busy tenants, worked out apart from the product."""

import random

CLASSES = ("high", "normal", "low")
LEAST = 1  # Nobody who has work gets less.


def most(limits):
    is_capped = "cores" in limits and limits.get("policy", "strict") == "strict"
    return min(limits["cores"] if is_capped else 100, limits.get("ceiling", 100))


def entitlements(roles, fills):
    """Reservations first, and the rest by priority and then by weight. All are percent."""
    tops = {name: min(most(limits), fills[name]) for name, limits in roles.items()}
    given = {name: min(limits.get("cores", 0), tops[name]) for name, limits in roles.items()}
    given = scaled_to(100, given)
    for priority in CLASSES:
        peers = {name for name in roles if roles[name].get("priority", "normal") == priority}
        weights = {name: roles[name].get("weight", 1) for name in peers}
        while (spare := 100 - sum(given.values())) > 1e-9 and weights:
            level = min((tops[name] - given[name]) / weight for name, weight in weights.items())
            level = min(level, spare / sum(weights.values()))
            given |= {name: given[name] + level * weight for name, weight in weights.items()}
            weights = {name: it for name, it in weights.items() if given[name] < tops[name] - 1e-9}
    starved = {name: LEAST for name in given if given[name] < LEAST}
    others = {name: part for name, part in given.items() if name not in starved}
    return scaled_to(100 - sum(starved.values()), others) | starved


def scaled_to(room, parts):
    excess = max(sum(parts.values()) / room, 1)
    return {name: part / excess for name, part in parts.items()}


def draw_mixes(seed, loads, count):
    """Each is two to four loads with their limits. Its shares fit, and someone has a limit."""
    chance, mixes = random.Random(seed), []
    while len(mixes) < count:
        mix = {load: draw_limits(chance) for load in chance.sample(loads, chance.randint(2, 4))}
        if any(mix.values()) and sum(limits.get("cores", 0) for limits in mix.values()) <= 100:
            mixes.append(mix)
    return mixes


def draw_limits(chance):
    cores, weight = chance.randint(5, 60), chance.randint(1, 5)
    ceiling = chance.randint(cores, 90)
    elastic = {"cores": cores, "policy": "elastic", "weight": weight}
    kinds = [{}, {"cores": cores}, {"cores": cores}, elastic, elastic | {"ceiling": ceiling}]
    limits = chance.choice([*kinds, {"weight": weight}, {"weight": weight, "ceiling": ceiling}])
    priority = chance.choices(CLASSES, weights=(1, 4, 1))[0]
    return limits if priority == "normal" else limits | {"priority": priority}
