"""Runs other projects' daemons, from Debian's packages, on loopback."""

import contextlib
import functools
import http.client
import json
import re
import subprocess
from pathlib import Path

from .broker import ROOT
from .commands import run
from .programs import BUILD_TIMEOUT_S
from .waiting import PATIENCE_S


@functools.cache
def unpacked(name):
    return Path(run(ROOT / "tools/unpack", name, timeout_s=BUILD_TIMEOUT_S).decode().strip())


@contextlib.contextmanager
def running(log_path, *command, **options):
    with log_path.open("wb") as log:
        words = [str(word) for word in command]
        process = subprocess.Popen(words, stdout=log, stderr=log, cwd=log_path.parent, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print(f"{log_path}:\n{log_path.read_text(errors='replace')[-3000:]}")


def get_json(port, path):
    """An empty object while the daemon is starting."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
    with contextlib.closing(connection), contextlib.suppress(ConnectionError, ValueError):
        connection.request("GET", path)
        return json.load(connection.getresponse())
    return {}


def recipes(page, language):
    """The fenced blocks of a page of the manual."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
