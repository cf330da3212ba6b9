"""franz-go's own integration tests, built where Go keeps the module."""

import os
import re
import subprocess

import pytest

from support.marks import millrace_only
from support.programs import BUILT, run_go

pytestmark = pytest.mark.full

# The tests that skip themselves, and what each needs.
SKIPPED = {}
CHAINS = [
    f"Test{kind}/{each}"
    for kind in ("GroupETL", "TxnEtl")
    for each in ("range", "cooperative-sticky")
]


@pytest.mark.parametrize(
    ("target", "replicas"), [("broker", 1), pytest.param("cluster", 3, marks=millrace_only)]
)
def test_franz_gos_own_tests_pass(request, target, replicas):
    program = BUILT / "kgo.test"
    run_go("test", "-c", "-vet=off", "-o", program, "github.com/twmb/franz-go/pkg/kgo")
    # Set KGO_TEST_RECORDS=500000 for franz-go's own default.
    environment = {
        "KGO_TEST_RECORDS": os.environ.get("KGO_TEST_RECORDS", "50000"),
        "KGO_SEEDS": request.getfixturevalue(target).address,
        "KGO_TEST_RF": str(replicas),
        "KGO_LOG_LEVEL": "none",
    }
    # Most of them only wait, so more run at once than there are cores.
    options = ["-test.v", "-test.parallel=8", "-test.timeout=8m"]
    result = subprocess.run(
        [program, *options], env=environment, capture_output=True, text=True, check=False
    )
    print(result.stdout[-20_000:], result.stderr[-4000:])

    outcomes = {name: outcome for outcome, name in re.findall(r"--- (\w+): (\S+)", result.stdout)}
    assert {
        name: outcome for name, outcome in outcomes.items() if outcome != "PASS"
    } == dict.fromkeys(SKIPPED, "SKIP")
    assert outcomes.keys() >= {*CHAINS}
    assert result.returncode == 0
