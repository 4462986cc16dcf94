import fcntl
import os
import signal
import subprocess
import termios

import pytest

from programs import python_call
from rig import GPUWARDEN, is_stopped
from waiting import eventually

RELAYED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGQUIT)


def report_signals() -> None:
    """SIGWINCH has the highest number, so it is reported after any other that is pending."""
    watched = {*RELAYED, signal.SIGWINCH}
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    print("ready", os.getppid())
    while True:
        received = signal.sigwaitinfo(watched)
        print(signal.Signals(received.si_signo).name, received.si_pid)


def test_stdio_arguments_and_exit_code_pass_through(shared):
    script = 'cat; printf "%s|" "$@"; echo problem >&2; exit 7'
    done = shared.cli("run", "--", "sh", "-c", script, "sh", "--cores", "a b", "", input="given\n")
    assert (done.returncode, done.stdout, done.stderr) == (7, "given\n--cores|a b||", "problem\n")


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (["sh", "-c", "kill -TERM $$"], 128 + signal.SIGTERM),
        (["sh", "-c", "kill -PIPE $$"], 128 + signal.SIGPIPE),
        (["sh", "-c", "kill -INT $$"], -signal.SIGINT),
        (["no-such-program"], 127),
        (["/etc/passwd"], 126),
    ],
)
def test_it_ends_as_a_shell_expects(shared, command, code):
    done = shared.cli("run", "--", *command)
    assert done.returncode == code
    assert len(done.stderr.splitlines()) == (code in (126, 127))


def test_each_signal_arrives_once(shared):
    job = shared.run("", report_signals)
    job.line()
    for number in (*RELAYED, signal.SIGWINCH):
        job.process.send_signal(number)
        assert job.line() == f"{number.name} {job.process.pid}"


def test_ctrl_c_and_ctrl_z_under_a_shell(shared):
    keyboard, terminal = os.openpty()
    run = [*GPUWARDEN, "run", "--", *python_call(report_signals)]
    shell = subprocess.Popen(
        ["bash", "-mc", '"$@"; echo "status $?"; read; fg >/dev/null', "bash", *run],
        env=shared.environment,
        stdin=terminal,
        stdout=subprocess.PIPE,
        stderr=terminal,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    line = shell.stdout.readline
    try:
        child, supervisor = int(line()), int(line().split()[1])
        os.write(keyboard, b"\x03")
        assert line() == "SIGINT 0\n"
        os.kill(supervisor, signal.SIGWINCH)
        assert line() == f"SIGWINCH {supervisor}\n"

        os.write(keyboard, b"\x1a")
        assert line() == f"status {128 + signal.SIGTSTP}\n"
        eventually(lambda: is_stopped(child))
        os.write(keyboard, b"\n")
        eventually(lambda: not is_stopped(child) and not is_stopped(supervisor))
        os.kill(child, signal.SIGKILL)
        assert shell.wait(10) == 128 + signal.SIGKILL
    finally:
        with shell:
            shell.kill()
        os.close(keyboard)
        os.close(terminal)
