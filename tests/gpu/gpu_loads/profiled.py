"""train under PyTorch's profiler. It has a process of its own, since the profiler never leaves."""

from bisect import bisect_left

from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from gpuwarden.bench.loads.training import Training

STEPS = 3


class Profiled(Training):
    def waits_ms(self):
        """For its running kernel, by a request that comes at a random time: median and longest."""
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            for _ in range(STEPS):
                self.train()
        on_card = [it for it in profiler.events() if it.device_type == DeviceType.CUDA]
        # Annotations, such as the optimizer's step, span many kernels.
        lengths = sorted(it.time_range.elapsed_us() for it in on_card if not it.is_user_annotation)
        median = bisect_left(
            range(int(lengths[-1])),
            sum(lengths) / 2,
            key=lambda us: sum(min(it, us) for it in lengths),
        )
        # Each step has the longest once, and a disturbed one is longer.
        return median / 1000, lengths[-STEPS] / 1000
