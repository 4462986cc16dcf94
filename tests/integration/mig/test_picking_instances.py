"""`run --gpus` on a node with a divided card, and then a lost one."""

from gpuwarden.gpu.mig import apply_layout, parse_layout
from rig import GPUWARDEN
from waiting import eventually


def test_instances_are_picked_by_size_and_a_lost_card_is_passed_over(a100s):
    def picked(*flags):
        command = ["sh", "-c", 'echo "$CUDA_VISIBLE_DEVICES"; read line']
        job = a100s.popen([*GPUWARDEN, "run", *flags, "--", *command])
        return job.stdout.readline().strip() or job.stderr.read()

    apply_layout(parse_layout("3g.20gb,1g.5gb"))
    a100s.start_agent()
    assert "cannot span MIG instances" in picked("--gpus", "2", "--wait")
    large, small = (each["uuid"] for each in a100s.gpus()[0]["instances"])
    a100s.simulator.lose_gpu(1)
    eventually(lambda: a100s.gpus()[1]["problems"])
    assert picked("--gpus", "1", "--memory", "18Gi") == large
    assert picked("--gpus", "1") == small
    assert "no room now" in picked("--gpus", "1")
