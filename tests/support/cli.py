"""Runs the subcommands that stand in for Kafka's scripts."""

import contextlib
import json
import os
import pty
import subprocess
import tty

from .broker import MILLRACE, SANITIZER_REPORT
from .waiting import PATIENCE_S

FAILURE, USAGE = 1, 2


class Tool:
    """A subcommand with some of its arguments. Each method takes the rest."""

    def __init__(self, *words, broker=None):
        self.words = [*words, *(["--bootstrap-server", broker.address] if broker else [])]

    def having(self, *words):
        return Tool(*self.words, *words)

    def command(self, words):
        words = [*self.words, *words]
        return [MILLRACE, *(word if isinstance(word, bytes) else str(word) for word in words)]

    def run(self, *words, status=0, input=b"", stdout=subprocess.PIPE):
        result = subprocess.run(
            self.command(words),
            input=input,
            stdout=stdout,
            stderr=subprocess.PIPE,
            timeout=PATIENCE_S,
            check=False,
        )
        result.stderr = result.stderr.decode()
        assert result.returncode == status, result.stderr
        assert not SANITIZER_REPORT.search(result.stderr), result.stderr
        return result

    def lines(self, *words, **options):
        return self.run(*words, **options).stdout.decode().splitlines()

    def table(self, *words, **options):
        return [line.split() for line in self.lines(*words, **options)]

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)

    def json_lines(self, *words, **options):
        output = self.run(*words, "--json", **options).stdout
        return [json.loads(line) for line in output.splitlines()]

    def failure(self, *words, status=FAILURE, **options):
        """Expects it to fail, and returns what it said."""
        return self.run(*words, status=status, **options).stderr

    def on_terminal(self, *words):
        """What a terminal is sent, which must be short enough for its buffer."""
        ours, theirs = pty.openpty()
        tty.setraw(theirs)
        try:
            self.run(*words, stdout=theirs)
        finally:
            os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while piece := terminal.read(4096):
                shown += piece
        return shown

    @contextlib.contextmanager
    def running(self, *words):
        """The process, with a pipe for each stream."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen(self.command(words), bufsize=0, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()


def properties(**values):
    """--property flags, with _ for each dot."""
    pairs = (f"{name.replace('_', '.')}={value}" for name, value in values.items())
    return [word for pair in pairs for word in ("--property", pair)]


def columns(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]
