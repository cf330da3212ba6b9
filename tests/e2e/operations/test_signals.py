"""What each signal does to a serving broker, and what the log says of it."""

import os
import pty
import re
import signal

import pytest

from support.broker import MIB, free_port
from support.client import is_served

pytestmark = pytest.mark.millrace_only


def each_of(*signals):
    return pytest.mark.parametrize("number", signals, ids=lambda each: each.name)


@pytest.fixture
def service(new_broker):
    """A broker that is yet to start, and has no terminal even if the tests have one."""
    broker = new_broker()
    broker.program = ["setsid", *broker.program]
    return broker


@each_of(signal.SIGTERM, signal.SIGINT, signal.SIGXCPU)
def test_a_stop_names_its_signal_even_if_the_whole_process_group_gets_it(service, number):
    os.killpg(service.start().process.pid, number)
    assert service.reap() == 0
    assert re.search(rf"received {number.name} from process {os.getpid()}\n", service.log)
    assert service.log.endswith(" stopped\n")


def test_other_signals_are_logged_and_it_goes_on(service):
    client = service.start().connect()
    for name in ("HUP", "QUIT", "USR1", "USR2", "ALRM", "PWR"):
        os.killpg(service.process.pid, signal.Signals[f"SIG{name}"])
        service.wait_for_log(f"received SIG{name} from process {os.getpid()}, and going on")
    os.killpg(service.process.pid, signal.SIGPIPE)
    assert is_served(client)
    assert re.search(r"thread \d+ \(shard-1\) is in state [RSD]", service.log)


@pytest.mark.parametrize("under_nohup", [False, True])
def test_a_closed_terminal_stops_it_cleanly_unless_it_is_under_nohup(new_broker, under_nohup):
    window, terminal = pty.openpty()
    broker = new_broker()
    broker.program = [
        *("sh", "-c", f'exec setsid --ctty "$@" <{os.ttyname(terminal)}', "sh"),
        *(["nohup"] if under_nohup else []),
        *broker.program,
    ]
    client = broker.start().connect()
    os.close(terminal)
    os.close(window)
    broker.wait_for_log("received SIGHUP")
    if under_nohup:
        assert "going on" in broker.log
        assert is_served(client)
    else:
        assert broker.reap() == 0
        assert broker.log.endswith(" stopped\n")


def test_signals_mean_the_same_while_it_waits_for_etcd(service):
    service.spawn(node_id=1, etcd_endpoints=f"http://127.0.0.1:{free_port()}")
    service.wait_for_log("; waiting")
    for number in (signal.SIGHUP, signal.SIGQUIT):
        service.process.send_signal(number)
        service.wait_for_log(f"received {number.name} .*going on")
    assert service.end(signal.SIGTERM) == 1
    assert re.search(r"received SIGTERM.*\n.*stopped before it could start", service.log)


def test_a_limit_on_file_size_is_a_logged_failure(service):
    service.program = ["prlimit", f"--fsize={MIB // 128}", *service.program]
    assert "ERROR" in service.refusal()
