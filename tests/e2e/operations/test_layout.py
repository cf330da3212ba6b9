"""tools/check-layout passes a tree that keeps the rules, and names each way of breaking them."""

import subprocess

import pytest

from support.broker import ROOT

SOUND = {
    "src/meson.build": "subdir('base')\nsubdir('storage')\nsubdir('broker')\n",
    "include/millrace/storage/log.h": "struct log;",
    "include/millrace/broker/shard.h": '#include "millrace/storage/log.h"',
    "src/storage/internal.h": "struct log {};",
    "src/broker/internal.h": "",
    "src/broker/support/peer.h": "",
    "src/broker/control/internal.h": "",
    "src/broker/control/lease.c": '#include "internal.h"\n#include "broker/internal.h"',
    "src/broker/stats/lag.c": '#include "broker/support/peer.h"',
}
BROKEN = [
    ("src/broker/stats/x.c", '#include "broker/control/internal.h"', "is private"),
    ("src/broker/stats/x.c", '#include "../control/internal.h"', "is private"),
    ("src/broker/x.c", '#include "control/internal.h"', "is private"),
    ("src/broker/x.c", '#include "storage/internal.h"', "is private"),
    ("include/millrace/broker/x.h", '#include "broker/internal.h"', "is private"),
    ("src/storage/x.c", '#include "broker/support/peer.h"', "is private"),
    ("src/storage/x.c", '#include "millrace/broker/shard.h"', "higher layer"),
    ("include/millrace/storage/x.h", "#include <millrace/broker/shard.h>", "higher layer"),
    ("src/broker/x.c", "struct log {};", "more than once"),
    ("src/other/x.c", "", "does not list"),
]


def check(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    command = [ROOT / "tools/check-layout", root]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_sound_tree_passes(tmp_path):
    result = check(tmp_path, SOUND)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize(("name", "text", "problem"), BROKEN)
def test_a_broken_rule_is_named(tmp_path, name, text, problem):
    result = check(tmp_path, SOUND | {name: text})
    (line,) = result.stdout.splitlines()
    assert result.returncode == 1 and name in line and problem in line
