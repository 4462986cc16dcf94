"""Which NUMA node a card is attached to."""

from pathlib import Path

PCI_DEVICES = Path("/sys/bus/pci/devices")


def numa_node(domain: int, bus: int, device: int, devices: Path = PCI_DEVICES) -> int | None:
    """The kernel writes -1, or has no such file, on a machine without NUMA nodes."""
    try:
        node = int((devices / f"{domain:04x}:{bus:02x}:{device:02x}.0/numa_node").read_text())
    except OSError:
        return None
    return node if node >= 0 else None
