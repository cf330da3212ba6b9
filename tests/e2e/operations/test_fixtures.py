"""The fixtures fail a test whose broker ends badly. A shell script stands in for the broker."""

import pytest

from support.broker import Millrace
from support.marks import millrace_only

pytestmark = millrace_only

SCRIPT = """
trap '{on_sigterm}' TERM
echo 'INFO listening on PLAINTEXT://127.0.0.1:1, ready in 0 ms'
while sleep 0.01; do :; done
"""


def stand_in(folder, on_sigterm):
    broker = Millrace(folder)
    broker.program = ["sh", "-c", SCRIPT.format(on_sigterm=on_sigterm)]
    return broker.start()


@pytest.mark.parametrize(
    "on_sigterm",
    [
        "exit 1",
        "kill -KILL $$",
        "echo ERROR: AddressSanitizer: heap-use-after-free; exit 0",
        "echo WARNING: ThreadSanitizer: data race; exit 0",
        "echo log.c:1:1: runtime error: signed integer overflow; exit 0",
    ],
)
def test_a_bad_stop_fails(tmp_path, on_sigterm):
    stand_in(tmp_path, "exit 0").stop()
    broker = stand_in(tmp_path, on_sigterm)
    with pytest.raises(AssertionError):
        broker.stop()


def test_an_exit_that_nobody_asked_for_fails(tmp_path):
    broker = stand_in(tmp_path, "exit 0")
    broker.process.terminate()
    broker.process.wait()
    with pytest.raises(AssertionError, match="exited with 0"):
        broker.stop()
