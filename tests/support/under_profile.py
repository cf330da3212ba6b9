"""Usage: under_profile.py PROFILE COMMAND... It applies a container's seccomp profile."""

import json
import os
import sys
from pathlib import Path

import seccomp

profile = json.loads(Path(sys.argv[1]).read_text())
rules = seccomp.SyscallFilter(seccomp.ERRNO(profile["defaultErrnoRet"]))
for entry in profile["syscalls"]:
    conditions = [
        seccomp.Arg(each["index"], seccomp.MASKED_EQ, each["value"], each["valueTwo"])
        for each in entry.get("args", [])
    ]
    for name in entry["names"]:
        rules.add_rule(seccomp.ALLOW, name, *conditions)
rules.load()
os.execv(sys.argv[2], sys.argv[2:])
