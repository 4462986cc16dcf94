"""`top` on a terminal."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios

from programs import busy
from rig import GPUWARDEN
from waiting import eventually


def test_it_outlasts_the_agent_and_leaves_the_terminal_as_it_was(node):
    node.run("--name train --cores 30", busy).line()
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    before, seen = termios.tcgetattr(theirs), bytearray()

    def shows(text: str) -> bool:
        while select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 65536))
        return text.encode() in seen

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(
        [*GPUWARDEN, "top"], env=node.environment | {"TERM": "xterm"}, **streams
    ) as top:
        try:
            eventually(lambda: shows("held to its share") and shows("/ 30 %"), 20)
            os.write(ours, b"su")
            eventually(lambda: shows("sort: usage") and shows("on 1 GPU"))
            node.stop_agent()
            eventually(lambda: shows("Trying on"))
            os.write(ours, b"q")
            eventually(lambda: shows("\x1b[?1049l"))
            assert top.wait(10) == 0
        finally:
            top.kill()
    assert termios.tcgetattr(theirs) == before
    os.close(ours)
    os.close(theirs)
