"""Runs other programs."""

import subprocess
import sys
from pathlib import Path

from .waiting import PATIENCE_S


def run(*command, timeout_s=2 * PATIENCE_S, with_errors=False, **options):
    """Returns the output of a command that must succeed, then its stderr if `with_errors`."""
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, timeout=timeout_s, check=False, **options)
    assert result.returncode == 0, f"{words}:\n{result.stderr.decode(errors='replace')[-4000:]}"
    return result.stdout + result.stderr if with_errors else result.stdout


def without_io_uring(code):
    """The start of a command whose calls to io_uring fail with that errno value."""
    return [sys.executable, Path(__file__).with_name("without_io_uring.py"), str(code)]
