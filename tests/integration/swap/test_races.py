"""Threads use their memory while it keeps leaving, with the shim built under ThreadSanitizer."""

from pathlib import Path

import races
from rig import inside

HERE = Path(__file__).parent
WAKES = 30


def test_no_sum_is_wrong_and_the_accounts_end_empty(bed, tmp_path):
    movers = {"without": ["swap/mover.c", "swap/wake.c"], "instead": [HERE / "forced_moves.c"]}
    program = races.command_for(HERE / "stress.c", tmp_path, **movers)
    command = [*inside(bed.rig.cgroup("swapper-stress")), *program]
    process = bed.rig.popen([*command, str(WAKES)], **bed.rig.simulator.environment())
    assert (*process.communicate(timeout=60), process.returncode) == ("0\n", "", 0)
