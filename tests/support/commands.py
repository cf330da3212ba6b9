"""Runs other programs."""

import subprocess

from .waiting import PATIENCE_S


def run(*command, timeout_s=2 * PATIENCE_S, with_errors=False, **options):
    """Returns the output of a command that must succeed, then its stderr if `with_errors`."""
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, timeout=timeout_s, check=False, **options)
    assert result.returncode == 0, f"{words}:\n{result.stderr.decode(errors='replace')[-4000:]}"
    return result.stdout + result.stderr if with_errors else result.stdout
