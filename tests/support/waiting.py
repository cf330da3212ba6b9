"""Waits for a condition rather than for a time, so that a slow machine is only slow."""

import time

PATIENCE_S = 60


def wait_until(condition, what, patience_s=PATIENCE_S):
    """Returns the first true result of `condition`."""
    deadline = time.monotonic() + patience_s
    pause_s = 0.002
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.3, 0.1)
    return result
