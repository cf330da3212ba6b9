"""Filesystems that a test makes for itself, so that it may fill them or shut them down."""

import contextlib
import os
import subprocess
from pathlib import Path

from .commands import run
from .waiting import wait_until


class Filesystem:
    def __init__(self, path):
        self.path = path

    def __enter__(self):
        self.path.mkdir()
        self.mount()
        return self

    def __exit__(self, *_):
        if self.path.is_mount():
            self.unmount()

    def mount(self):
        raise NotImplementedError

    def unmount(self):
        """The kernel lets go of a dead process's io_uring files a little after it has gone."""
        command = ["umount", self.path]
        wait_until(
            lambda: subprocess.run(command, capture_output=True, check=False).returncode == 0,
            f"{self.path} to be unused",
        )


class Tmpfs(Filesystem):
    def mount(self):
        run("mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", self.path)


class LoopFilesystem(Filesystem):
    """An ext4 in a sparse file."""

    def __init__(self, path, size_bytes):
        super().__init__(path)
        self.image = path.with_suffix(".image")
        with self.image.open("xb") as image:
            image.truncate(size_bytes)
        # No blocks are reserved, or root would have space that the broker is told is not there.
        run("mkfs.ext4", "-q", "-b", "4096", "-m", "0", self.image)

    def __exit__(self, *_):
        super().__exit__()
        self.image.unlink()

    def mount(self):
        run("mount", "-o", "loop", self.image, self.path)

    def assert_own(self):
        """Were the mount missing, the path would lead to the machine's own disk."""
        assert self.path.is_mount(), f"{self.path} is not mounted"
        device = self.path.stat().st_dev
        backing = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/loop/backing_file")
        assert self.image.samefile(backing.read_text().rstrip("\n"))

    def shut_down(self):
        """Fails all further I/O and drops whatever was not synced, much as a power cut would."""
        self.assert_own()
        run("xfs_io", "-x", "-c", "shutdown", self.path)

    @contextlib.contextmanager
    def frozen(self):
        """Every write hangs until the block ends."""
        self.assert_own()
        run("fsfreeze", "--freeze", self.path)
        try:
            yield
        finally:
            run("fsfreeze", "--unfreeze", self.path)

    def remount(self):
        self.unmount()
        self.mount()

    def free_bytes(self):
        status = os.statvfs(self.path)
        return status.f_bavail * status.f_frsize

    def fill(self, leaving_bytes):
        """Returns the file that takes up the space."""
        self.assert_own()
        ballast = self.path / "ballast"
        run("fallocate", "--length", self.free_bytes() - leaving_bytes, ballast)
        return ballast
