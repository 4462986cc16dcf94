"""Text for people: logs, terminals and messages."""

MIB = 1 << 20


def printable(text: str) -> str:
    """Spell out control characters, so that users' text cannot steer a terminal or forge a log."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def mebibytes(size: int) -> str:
    return f"{size / MIB:.0f} MiB"
