"""A broker that runs as a user of its own, so that permissions and per-user limits apply to it."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from .broker import MILLRACE, Millrace
from .cluster import show_log


class Unprivileged(Millrace):
    # No account has this id, so no other process counts against its limits.
    user = 1_000_000_000 + os.getpid()

    def as_user(self, *command):
        user = self.user
        return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", *command]

    def command(self):
        return self.as_user(*super().command())


@pytest.fixture
def unprivileged(cleanup):
    """
    An unprivileged broker that has not been started. Its user cannot read pytest's folders, and
    perhaps not the build's, so it gets a folder and a copy of the program of its own.
    """
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    broker = Unprivileged(folder)
    broker.program = [shutil.copy(MILLRACE, folder)]
    os.chown(folder, broker.user, broker.user)
    cleanup.callback(lambda: broker.runs and show_log(broker))
    cleanup.callback(lambda: broker.process and broker.kill())
    return broker
