"""The labels that are kept of a container or pod, by which usage can be grouped."""

from collections.abc import Mapping
from heapq import nsmallest

MOST_LABELS = 16
LONGEST_KEY, LONGEST_VALUE = 128, 128
# Images and runtimes add dozens of these, which must not crowd out the ones that people chose.
_AUTOMATIC = ("org.opencontainers.", "org.label-schema.", "io.", "com.nvidia.", "nerdctl/")


def as_text(text: str) -> str:
    """With any lone surrogate spelt out, since UTF-8 has none."""
    return text.encode(errors="backslashreplace").decode()


def kept_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """A long label is left out rather than cut, which could make two of them one."""
    short = (k for k, v in labels.items() if len(k) <= LONGEST_KEY and len(v) <= LONGEST_VALUE)
    keys = nsmallest(MOST_LABELS, short, key=lambda k: (k.startswith(_AUTOMATIC), len(k), k))
    return {as_text(key): as_text(labels[key]) for key in keys}
