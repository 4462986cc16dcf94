"""train under PyTorch's profiler. It has a process of its own, since the profiler never leaves."""

from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from gpuwarden.bench.loads.training import Training

STEPS = 3


class Profiled(Training):
    def longest_kernel_ms(self):
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            for _ in range(STEPS):
                self.train()
        on_card = [it for it in profiler.events() if it.device_type == DeviceType.CUDA]
        # Annotations, such as the optimizer's step, span many kernels.
        lengths = sorted(it.time_range.elapsed_us() for it in on_card if not it.is_user_annotation)
        return lengths[-STEPS] / 1000  # Each step has it once, and a disturbed one is longer.
