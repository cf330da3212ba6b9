"""Other local users can read neither records nor secrets."""

import os
import shutil
import stat
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.broker import MILLRACE
from support.filesystem import Tmpfs
from support.marks import needs_root
from support.security import Guarded

pytestmark = pytest.mark.millrace_only
as_root = needs_root("act as other users")

NOBODY, USERS_GROUP = 65534, 100


def with_umask(mask):
    return ["sh", "-c", f'umask {mask} && exec "$@"', "sh"]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def modes(folder):
    return {mode(path) for path in (folder, *folder.rglob("*"))}


def open_up(folder):
    """Leaves it as earlier versions did under the usual umask."""
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)


def fill(broker):
    client = broker.start().connect()
    client.append(client.create("logs", partitions=2), b"private")
    broker.stop()


def readable_by_others(folder):
    """The files that another user can open, though that user be told their names."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    script = 'for file; do if test -r "$file"; then echo "$file"; fi; done'
    command = ["sh", "-c", script, "sh", *files]
    found = subprocess.check_output(command, user=NOBODY, group=0, extra_groups=[], text=True)
    return {Path(line) for line in found.splitlines()}


@pytest.fixture
def public(cleanup):
    """Pytest's own folders are closed to other users."""
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    folder.chmod(0o755)
    return folder


@pytest.mark.parametrize("mask", ["000", "022", "007"])
def test_all_that_it_creates_is_private_whatever_the_umask(new_broker, tmp_path, mask):
    broker = new_broker(Guarded, metadata_log_dir=tmp_path / "metadata")
    broker.program = [*with_umask(mask), MILLRACE]
    fill(broker)
    assert modes(broker.data) == modes(tmp_path / "metadata") == {0o600, 0o700}


@as_root
@pytest.mark.parametrize(("group", "expected"), [(0, 0o640), (USERS_GROUP, 0o600)])
def test_under_the_packages_umask_only_the_users_own_group_reads(new_broker, group, expected):
    broker = new_broker()
    broker.program = ["setpriv", f"--regid={group}", "--clear-groups", *with_umask("027"), MILLRACE]
    fill(broker)
    (broker.data / "metadata.db-journal").chmod(0o640)
    broker.start().stop()
    assert {mode(path) for path in broker.data.glob("logs-0/*")} == {expected}
    assert mode(broker.data) == mode(broker.data / "logs-0") == expected | expected >> 2 & 0o110
    assert {mode(path) for path in broker.data.glob("metadata.db*")} == {0o600}


@as_root
def test_a_start_closes_folders_that_were_left_open(new_broker, public):
    folders = [public / "data", public / "metadata"]
    broker = new_broker(log_dirs=folders[0], metadata_log_dir=folders[1])
    fill(broker)
    open_up(public)
    assert folders[1] / "metadata.db-journal" in readable_by_others(public)

    assert broker.start().connect().values("logs") == [b"private"]
    assert readable_by_others(public) == set()
    assert [mode(path) for path in (public, *folders)] == [0o755, 0o700, 0o700]
    assert "to other users" in broker.log
    broker.restart()
    assert "to other users" not in broker.log


@as_root
@pytest.mark.parametrize("kind", ["mount point", "sticky", "holds other files"])
def test_a_shared_folder_stays_open_but_for_the_brokers_own(new_broker, public, cleanup, kind):
    shared = public / "shared"
    if kind == "mount point":
        cleanup.enter_context(Tmpfs(shared))
    broker = new_broker(log_dirs=shared)
    fill(broker)
    others = {shared / "photos/cat"} if kind == "holds other files" else set()
    for path in others:
        path.parent.mkdir()
        path.touch()
    open_up(shared)
    shared.chmod(before := 0o1777 if kind == "sticky" else 0o755)

    client = broker.start().connect()
    client.append(client.create("new"), b"private")
    broker.stop()
    assert readable_by_others(shared) == others
    assert mode(shared) == before


@as_root
@pytest.mark.parametrize("link_owner", [0, NOBODY])
def test_a_linked_partition_is_closed_unless_a_stranger_made_the_link(
    new_broker, public, link_owner
):
    broker = new_broker()
    fill(broker)
    link, moved = broker.data / "logs-0", public / "moved"
    shutil.move(link, moved)
    link.symlink_to(moved)
    os.lchown(link, link_owner, 0)
    open_up(public)

    assert broker.start().connect().values("logs") == [b"private"]
    assert bool(readable_by_others(public)) == (link_owner == NOBODY)
    assert (f"{link} links to" in broker.log) == (link_owner == NOBODY)


def test_a_default_acl_that_overrides_the_umask_opens_nothing_to_others(new_broker):
    owner, group, others = 0x01, 0x04, 0x20
    entries = [struct.pack("<HHi", tag, 0o7, -1) for tag in (owner, group, others)]
    broker = new_broker()
    os.setxattr(broker.folder, "system.posix_acl_default", struct.pack("<I", 2) + b"".join(entries))
    fill(broker)
    assert not [each for each in modes(broker.data) if each & stat.S_IRWXO]
