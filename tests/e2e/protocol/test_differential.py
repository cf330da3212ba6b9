"""
Millrace answers as Apache Kafka does, but for the differences in docs/differences.md.

MILLRACE_DIFFERENTIAL_ROUNDS=20 runs twenty times as many seeds.
"""

import os
import re
import shutil

import pytest

from support.broker import ROOT, Kafka, Millrace
from support.differential.differences import DIFFERENCES
from support.differential.episode import Tally
from support.differential.groups import Groups
from support.differential.pair import KAFKA_SETTINGS, SETTINGS, Side, shared_versions
from support.differential.records import Records
from support.differential.settings import BrokerSettings, TopicSettings
from support.differential.topics import Cluster, Topics
from support.errors import Error
from support.marks import millrace_only

ROUNDS = int(os.environ.get("MILLRACE_DIFFERENTIAL_ROUNDS", "1"))
SEEDS = {Cluster: 8, Topics: 30, Records: 60, TopicSettings: 25, BrokerSettings: 15, Groups: 80}
# Transactions are compared by running their own tests with --oracle. Security is not compared.
APART = re.compile("Txn|Transactions|Producers|Sasl|Scram|Acls|Quotas|Commits$|Activity")

# Both brokers must have given each of these, or the requests no longer reach deep enough.
REACHED = {
    "Produce": "CORRUPT_MESSAGE INVALID_PRODUCER_EPOCH INVALID_RECORD INVALID_REQUIRED_ACKS "
    "INVALID_TIMESTAMP MESSAGE_TOO_LARGE OUT_OF_ORDER_SEQUENCE_NUMBER UNSUPPORTED_COMPRESSION_TYPE",
    "Fetch": "FETCH_SESSION_ID_NOT_FOUND OFFSET_OUT_OF_RANGE UNKNOWN_LEADER_EPOCH",
    "ListOffsets": "FENCED_LEADER_EPOCH INVALID_REQUEST UNSUPPORTED_VERSION",
    "ApiVersions": "INVALID_REQUEST",
    "InitProducerId": "INVALID_REQUEST",
    "DeleteRecords": "OFFSET_OUT_OF_RANGE POLICY_VIOLATION",
    "CreateTopics": "INVALID_CONFIG INVALID_PARTITIONS INVALID_REPLICATION_FACTOR INVALID_REQUEST "
    "INVALID_REPLICA_ASSIGNMENT INVALID_TOPIC_EXCEPTION TOPIC_ALREADY_EXISTS",
    "CreatePartitions": "INVALID_PARTITIONS INVALID_REPLICA_ASSIGNMENT INVALID_REQUEST",
    "DeleteTopics": "INVALID_REQUEST UNKNOWN_TOPIC_ID UNKNOWN_TOPIC_OR_PARTITION",
    "AlterPartitionReassignments": "INVALID_REPLICA_ASSIGNMENT NO_REASSIGNMENT_IN_PROGRESS",
    "ElectLeaders": "ELECTION_NOT_NEEDED UNKNOWN_TOPIC_OR_PARTITION",
    "UnregisterBroker": "BROKER_ID_NOT_REGISTERED",
    "AlterConfigs": "INVALID_CONFIG INVALID_REQUEST UNKNOWN_TOPIC_OR_PARTITION",
    "IncrementalAlterConfigs": "INVALID_CONFIG INVALID_REQUEST UNKNOWN_TOPIC_OR_PARTITION",
    "JoinGroup": "FENCED_INSTANCE_ID GROUP_MAX_SIZE_REACHED INCONSISTENT_GROUP_PROTOCOL "
    "INVALID_GROUP_ID INVALID_SESSION_TIMEOUT MEMBER_ID_REQUIRED UNKNOWN_MEMBER_ID",
    "SyncGroup": "FENCED_INSTANCE_ID ILLEGAL_GENERATION INCONSISTENT_GROUP_PROTOCOL "
    "REBALANCE_IN_PROGRESS UNKNOWN_MEMBER_ID",
    "Heartbeat": "FENCED_INSTANCE_ID ILLEGAL_GENERATION REBALANCE_IN_PROGRESS UNKNOWN_MEMBER_ID",
    "LeaveGroup": "FENCED_INSTANCE_ID UNKNOWN_MEMBER_ID",
    "OffsetCommit": "FENCED_INSTANCE_ID ILLEGAL_GENERATION OFFSET_METADATA_TOO_LARGE "
    "REBALANCE_IN_PROGRESS UNKNOWN_MEMBER_ID UNKNOWN_TOPIC_OR_PARTITION",
    "OffsetDelete": "GROUP_ID_NOT_FOUND GROUP_SUBSCRIBED_TO_TOPIC NON_EMPTY_GROUP",
    "DeleteGroups": "GROUP_ID_NOT_FOUND NON_EMPTY_GROUP",
}

pytestmark = [millrace_only, pytest.mark.timeout(600 * ROUNDS)]
full = pytest.mark.full


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    broker = Kafka(tmp_path_factory.mktemp("kafka"), **KAFKA_SETTINGS)
    try:
        yield Side(broker.start())
    finally:
        if broker.process:
            broker.kill()
        shutil.rmtree(broker.data, ignore_errors=True)


def run(kafka, folder, family, seeds, tally, prefix="", **settings):
    """Only one shard keeps the order of requests that wait on different connections."""
    shard_count = 1 if family is Groups else 2
    broker = Millrace(folder, **SETTINGS | settings, shard_count=shard_count).start()
    try:
        sides = [Side(broker), kafka]
        for seed in range(seeds):
            family(sides, tally, seed, prefix).run()
        shared = shared_versions(sides).items()
        tally.shared = {api: versions for api, versions in shared if not APART.search(api)}
    finally:
        broker.stop()


@pytest.fixture(scope="module")
def tally(kafka, tmp_path_factory):
    tally = Tally(DIFFERENCES)
    for family, seeds in SEEDS.items():
        run(kafka, tmp_path_factory.mktemp("millrace"), family, seeds * ROUNDS, tally)
    return tally


@full
def test_every_difference_is_intended(tally):
    if tally.unintended:
        pytest.fail(tally.explain(), pytrace=False)


@full
def test_every_intended_difference_occurs(tally):
    assert DIFFERENCES.keys() - tally.intended.keys() == set()


@full
def test_every_version_of_every_served_api_is_compared(tally):
    assert [api for api, versions in tally.shared.items() if not versions] == []
    shared = {(api, version) for api, versions in tally.shared.items() for version in versions}
    assert shared - tally.sent.keys() == set()


@full
def test_the_requests_reach_successes_and_the_errors_that_matter(tally):
    wanted = {(api, Error.NONE) for api in tally.shared if api != "UnregisterBroker"}
    wanted |= {(api, Error[name]) for api, names in REACHED.items() for name in names.split()}
    assert {(api, error) for api, error in wanted if error not in tally.agreed[api]} == set()
    assert tally.parted < tally.episodes / 2


@full
@pytest.mark.parametrize(
    ("family", "setting", "api", "field"),
    [
        (Topics, {"num_partitions": 2}, "CreateTopics", "topics.partitions"),
        (
            Records,
            {"log_message_timestamp_type": "LogAppendTime"},
            "Fetch",
            "topics.partitions.records",
        ),
        (TopicSettings, {"log_roll_hours": 1}, "DescribeConfigs", "resources.configs.value"),
        (Groups, {"group_max_size": 1}, "JoinGroup", "error"),
    ],
    ids=["topics", "records", "settings", "groups"],
)
def test_a_broker_that_behaves_otherwise_is_caught(kafka, tmp_path, family, setting, api, field):
    tally = Tally(DIFFERENCES)
    run(kafka, tmp_path, family, 4, tally, prefix="odd-", **setting)
    assert (api, field) in {(each.api, each.field) for each, _ in tally.unintended.values()}


def test_the_docs_name_each_intended_difference():
    page = (ROOT / "docs/differences.md").read_text()
    assert set(re.findall(r"^\| \*\*(.+?)\*\* \|", page, re.MULTILINE)) == DIFFERENCES.keys()
