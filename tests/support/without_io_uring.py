"""Usage: without_io_uring.py ERRNO COMMAND... Runs a command as Docker's default profile would."""

import os
import sys

import seccomp

rules = seccomp.SyscallFilter(seccomp.ALLOW)
for call in ("io_uring_setup", "io_uring_enter", "io_uring_register"):
    rules.add_rule(seccomp.ERRNO(int(sys.argv[1])), call)
rules.load()
os.execvp(sys.argv[2], sys.argv[2:])
