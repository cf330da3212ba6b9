"""Brokers whose wall clocks a test sets. Timers, leases and file times keep to real time."""

import os
import struct
import subprocess
from pathlib import Path

from .broker import Millrace

DAY_S = 24 * 3600
DAY_MS = 1000 * DAY_S


def build_library(folder):
    library = folder / "shifted_clock.so"
    if not library.exists():
        source = Path(__file__).with_name("shifted_clock.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


class MillraceWithClock(Millrace):
    def __init__(self, folder, **settings):
        super().__init__(folder, **settings)
        self.shift_path = folder / "clock-shift"
        self.shift_path.touch()
        self.shift_days = 0
        self.advance(0)
        self.program = [
            "env",
            f"LD_PRELOAD={build_library(folder.parent)}",
            f"CLOCK_SHIFT_FILE={self.shift_path}",
            f"ASAN_OPTIONS={os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0",
            *self.program,
        ]

    def advance(self, days):
        self.shift_days += days
        with self.shift_path.open("r+b") as file:
            file.write(struct.pack("q", round(self.shift_days * DAY_S)))
