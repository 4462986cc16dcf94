from gpuwarden.node.lateness import BEHIND, CAUGHT_UP_AFTER, Lateness


def test_one_stall_is_no_problem_however_long_and_on_however_many_cards():
    lateness = Lateness()
    for stalled_at in (0, 100):
        for card in range(8):
            lateness.note(stalled_at, stalled_at + 30 + card / 100)
        assert lateness.problem(stalled_at + 31) is None


def test_readings_that_keep_coming_late_are_one_problem_until_they_stop():
    lateness = Lateness()
    for now in (1, 2, 4, 9):
        lateness.note(now - 1, now)
    assert lateness.problem(9) == lateness.problem(8 + CAUGHT_UP_AFTER) == BEHIND
    assert lateness.problem(9 + CAUGHT_UP_AFTER) is None


def test_stalls_that_each_outlast_the_memory_of_the_last_are_still_one_spell():
    lateness = Lateness()
    for now in (20, 40):
        lateness.note(now - 20, now)
    assert lateness.problem(40) == BEHIND
