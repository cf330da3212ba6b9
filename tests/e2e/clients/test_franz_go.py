"""franz-go's own integration tests, built where Go keeps the module."""

import os
import re
import subprocess

import pytest

from support.broker import Millrace
from support.programs import BUILT, run_go
from support.security import login_of, password_of

pytestmark = [pytest.mark.full, pytest.mark.millrace_only]

PACKAGE = "github.com/twmb/franz-go/pkg/kgo"
# The tests that skip themselves, and what each needs.
SKIPPED = {
    "ConsumerGroupHeartbeat (KIP-848)": r"Test848.*|.*/848(/static)?",
    "ShareFetch and ShareAcknowledge": r"TestShareGroup.*|TestConsumeRegexShareSkipsInternal",
    "OAUTHBEARER": r"TestOAuthAuth",
    "a broker without Produce 2": r"TestIssueProduceBrokerTooOldFailsRecords",
}
CHAINS = [
    f"Test{kind}/{each}"
    for kind in ("GroupETL", "TxnEtl")
    for each in ("range", "cooperative-sticky")
]


@pytest.mark.parametrize(("target", "replicas"), [("broker", 1), ("cluster", 3)])
def test_franz_gos_own_tests_pass(request, launch, target, replicas):
    with_scram = launch(
        kind=Millrace,
        listener_security_protocol_map="PLAINTEXT:SASL_PLAINTEXT",
        sasl_jaas_config=login_of("kgo"),
    )
    program = BUILT / "kgo.test"
    run_go("test", "-c", "-vet=off", "-o", program, PACKAGE)
    # Set KGO_TEST_RECORDS=500000 for franz-go's own default.
    environment = {
        "KGO_TEST_RECORDS": os.environ.get("KGO_TEST_RECORDS", "50000"),
        "KGO_SEEDS": request.getfixturevalue(target).address,
        "KGO_TEST_RF": str(replicas),
        "KGO_TEST_SCRAM": f"kgo:{password_of('kgo')}",
        "KGO_TEST_SCRAM_SEEDS": with_scram.address,
        "KGO_LOG_LEVEL": "none",
    }
    # Most of them only wait, so more run at once than there are cores.
    options = ["-test.v", "-test.parallel=8", "-test.timeout=8m"]
    sources = run_go("list", "-f", "{{.Dir}}", PACKAGE).decode().strip()
    result = subprocess.run(
        [program, *options],
        cwd=sources,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    print(result.stdout[-20_000:], result.stderr[-4000:])

    outcomes = {name: outcome for outcome, name in re.findall(r"--- (\w+): (\S+)", result.stdout)}
    skippable = re.compile("|".join(SKIPPED.values()))
    expected = {name: "SKIP" if skippable.fullmatch(name) else "PASS" for name in outcomes}
    assert outcomes.items() - expected.items() == set()
    assert outcomes.keys() >= {*CHAINS}
    assert result.returncode == 0
