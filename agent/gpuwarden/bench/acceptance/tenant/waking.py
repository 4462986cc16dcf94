"""A tenant's first launch, long enough for NVML to see it.

vgpu-manager lets one launch through, and no other until NVML has shown a sample. On an idle card,
a load that begins with microsecond kernels or a capture would wait for ever.
"""

WAKING_NS = 20_000_000
CYCLES_PER_NS = 2


def wake_with_torch() -> None:
    import torch  # The driver's loads must do without it.

    torch.cuda._sleep(WAKING_NS * CYCLES_PER_NS)
    torch.cuda.synchronize()
