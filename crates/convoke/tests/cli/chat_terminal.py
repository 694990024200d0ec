"""Runs a command on a pseudo-terminal. What it shows goes to the file `screen`, and what is added to `keys` is typed."""

import contextlib
import fcntl
import os
import pty
import select
import signal
import struct
import sys
import termios

CURSOR_QUERY = b"\x1b[6n"

pid, terminal = pty.fork()
if pid == 0:
    fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 120, 0, 0))
    os.execve(sys.argv[1], sys.argv[1:], {**os.environ, "TERM": "xterm"})
signal.alarm(120)
shown, answered = b"", 0
with (
    open("screen", "wb", buffering=0) as screen,
    open("keys", "rb", buffering=0) as keys,
    contextlib.suppress(OSError, termios.error),
):
    while True:
        if select.select([terminal], [], [], 0.01)[0]:
            if not (more := os.read(terminal, 65536)):
                break
            screen.write(more)
            shown += more
            while (query := shown.find(CURSOR_QUERY, answered)) >= 0:
                os.write(terminal, b"\x1b[40;1R")
                answered = query + 1
        # The line editor turns line mode off while it reads, and a person would not type in the gaps.
        if not termios.tcgetattr(terminal)[3] & termios.ICANON:
            os.write(terminal, keys.read())
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
