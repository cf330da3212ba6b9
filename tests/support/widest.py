"""For each API, the legal requests that make a broker allocate most.

An API may have several rows: the request with the most items, the one with the most bytes, and a
short one with a long reply. Tests and benchmarks send each from many connections at once.
"""

from collections.abc import Callable
from dataclasses import dataclass

from .batches import batch
from .broker import MIB
from .client import LATEST, each_partition, one_partition
from .codec import NO_TAGS, frame, varint
from .crowded import (
    BATCH_BYTES,
    GROUP_COUNT,
    PARTITION_COUNT,
    RULE_COUNT,
    TOPIC_COUNT,
    acls,
    credentials,
    every_partition,
    quotas,
)
from .errors import Error
from .flood import INDEX_MARK, NUMBER_MARK, OPENING_ID, REQUEST_ID, BulkCodec, Flood, Many
from .schema import APIS
from .security import ADMIN, MATCH, PLAIN, TOPIC

MEMORY_BYTES = 512 * MIB

# The limits of one request, as docs/operations.md gives them, less some room for its other fields.
REQUEST_BYTES = 100 * MIB - 4096
DECODED_BYTES = 8 * MIB - 4096
WORK_BYTES = 100 * MIB  # with a memory.bytes of 512 MiB
GROUPS_NAMED = 100_000

LONGEST = "x" * 32767
LONGEST_NUMBERED = LONGEST[len(NUMBER_MARK) :] + NUMBER_MARK
ABSENT = "absent" + NUMBER_MARK
MB = 1_000_000


def most(decoded_bytes, item, work_bytes=0):
    """As many as one request may hold, of an item whose C struct has that size.

    `work_bytes` is the API's cost for each (src/api/support/costs.c), where that is the tighter
    limit.
    """
    return Many(
        min(DECODED_BYTES // decoded_bytes, WORK_BYTES // (decoded_bytes + work_bytes)), item
    )


def longest(item):
    """As many as one request may hold, of an item that has one string of the greatest length."""
    return Many(REQUEST_BYTES // (len(LONGEST) + 32), item)


def within(topic, partitions):
    return [{"name": topic, "partitions": partitions}]


@dataclass
class Row:
    api: str
    name: str
    fields: Callable  # makes the request's fields, given a Crowded broker
    # A request was served if its reply is this long, and starts with no errors but these.
    reply_bytes: int = 0
    errors: tuple = ()
    may_be_refused: bool = False  # by any error, or by closing the connection
    needs: tuple = ()  # parts of the broker's state, besides those that `fields` asks for
    senders: tuple = (50, 50)  # connections that read their replies, and ones that do not
    version: int | None = None
    listener: str = "PLAINTEXT"
    padding_bytes: int = 0  # of an unknown tagged field at the request's end
    opening: tuple = ()  # the API and the fields of a request to send before it

    @property
    def id(self):
        return f"{self.api}-{self.name}"

    def flood(self, broker):
        broker.delete_groups()
        broker.need(*self.needs)
        api = APIS[self.api]
        codec = BulkCodec(api, api.newest if self.version is None else self.version)
        request = codec.encode_request(REQUEST_ID, b"wide", self.fields(broker))
        if self.padding_bytes:
            tag = varint(1) + varint(1000) + varint(self.padding_bytes) + bytes(self.padding_bytes)
            request = request.removesuffix(NO_TAGS) + tag
        frames = frame(request)
        if self.opening:
            api = APIS[self.opening[0]]
            opening = BulkCodec(api, api.newest).encode_request(OPENING_ID, b"", self.opening[1])
            frames = frame(opening) + frames
        return Flood(broker.address_of(self.listener), codec, frames, *self.senders)

    def was_served(self, flood):
        if self.may_be_refused:
            return bool(flood.replies or flood.closed_count)
        return any(
            size_bytes >= self.reply_bytes and errors <= {Error.NONE, *self.errors}
            for size_bytes, errors in flood.replies
        )


UNKNOWN_TOPIC = (Error.UNKNOWN_TOPIC_OR_PARTITION,)
# Only another broker may use these APIs, so the refusal is all that a client can have of them.
NOT_A_BROKER = (Error.CLUSTER_AUTHORIZATION_FAILED,)


def produce(broker, count, records):
    return {"topics": each_partition(broker.written_topic, range(count), records=records)}


def idle_fetch(broker, **fields):
    topics = every_partition(broker.wide_topic, offset=0, max_bytes=MIB)
    return {"topics": topics, "min_bytes": 1} | fields


def doomed_acls(broker):
    broker.call("CreateAcls", acls=acls("doomed"))
    return {"filters": [{"principal": "User:doomed"}]}


RECORDS = [
    Row("Produce", "bytes", lambda b: produce(b, 100, batch(bytes(MIB - 200)))),
    Row(
        "Produce",
        "batches",
        lambda b: {"topics": within(b.written_topic, most(24, {"records": batch(b"")}, 384))},
        5 * MB,
    ),
    Row("Produce", "expanding", lambda b: produce(b, 4, batch(bytes(60 * MIB), codec="zstd"))),
    Row(
        "Fetch",
        "bytes",
        lambda b: {"topics": one_partition(b.stored_topic, offset=0), "min_bytes": 1},
        BATCH_BYTES,
    ),
    Row(
        "Fetch",
        "partitions",
        lambda b: {"topics": within(b.wide_topic, most(56, {"offset": 0}))},
    ),
    Row("Fetch", "waiting", lambda b: idle_fetch(b, max_wait_ms=500), 300_000),
    Row("Fetch", "sessions", lambda b: idle_fetch(b, session_epoch=0), 300_000),
    Row(
        "ListOffsets",
        "partitions",
        lambda b: {
            "topics": within(
                b.wide_topic, most(24, {"index": INDEX_MARK, "timestamp": LATEST}, 304)
            )
        },
        5 * MB,
        UNKNOWN_TOPIC,
    ),
    Row(
        "ListOffsets",
        "by-time",
        lambda b: {"topics": every_partition(b.wide_topic, timestamp=1)},
        200_000,
    ),
    Row(
        "OffsetForLeaderEpoch",
        "partitions",
        lambda b: {"topics": within(b.wide_topic, most(12, {}))},
        10 * MB,
    ),
    Row(
        "DeleteRecords",
        "partitions",
        lambda b: {"topics": within(b.wide_topic, most(16, {"offset": 0}, 256))},
        5 * MB,
    ),
    Row(
        "DescribeProducers",
        "repeated",
        lambda b: {"topics": within(b.shared_topic, Many(200, 0))},
        10 * MB,
    ),
    Row(
        "DescribeProducers",
        "partitions",
        lambda b: {"topics": within(b.wide_topic, most(4, 0, 160))},
        5 * MB,
    ),
    Row(
        "DescribeLogDirs",
        "all",
        lambda _: {"topics": None},
        300_000,
        needs=("topics", "wide_topic"),
    ),
    Row(
        "DescribeLogDirs", "partitions", lambda b: {"topics": within(b.wide_topic, most(4, 0, 200))}
    ),
]

TOPICS = [
    Row("Metadata", "all", lambda _: {"topics": None}, 500_000, needs=("topics", "wide_topic")),
    Row(
        "Metadata",
        "names",
        lambda _: {"topics": most(32, {"name": ABSENT})},
        10 * MB,
        UNKNOWN_TOPIC,
    ),
    Row(
        "Metadata",
        "bytes",
        lambda _: {"topics": longest({"name": LONGEST_NUMBERED})},
        100 * MB,
        (Error.INVALID_TOPIC_EXCEPTION,),
    ),
    Row(
        "CreateTopics",
        "topics",
        lambda _: {"topics": Many(10_000, {"name": ABSENT}), "validate_only": True},
        5 * MB,
    ),
    Row(
        "CreateTopics",
        "names",
        lambda _: {"topics": most(56, {"name": ABSENT}), "validate_only": True},
        2 * MB,
        version=4,
    ),
    Row(
        "CreateTopics",
        "partitions",
        lambda _: {"topics": [{"name": "absent", "partitions": 100_000}], "validate_only": True},
    ),
    Row(
        "CreatePartitions",
        "topics",
        lambda b: {
            "topics": Many(TOPIC_COUNT, {"name": b.topics, "count": 30}),
            "validate_only": True,
        },
        50_000,
    ),
    Row(
        "CreatePartitions",
        "names",
        lambda _: {"topics": most(40, {"name": ABSENT, "count": 2})},
        3 * MB,
        UNKNOWN_TOPIC,
    ),
    Row(
        "DeleteTopics",
        "names",
        lambda _: {"names": most(16, ABSENT, 270)},
        5 * MB,
        UNKNOWN_TOPIC,
        version=5,
    ),
    Row(
        "DescribeConfigs",
        "topics",
        lambda b: {
            "resources": Many(TOPIC_COUNT, {"type": TOPIC, "name": b.topics}),
            "include_synonyms": True,
            "include_documentation": True,
        },
        10 * MB,
    ),
    Row(
        "DescribeConfigs",
        "names",
        lambda _: {"resources": most(40, {"type": TOPIC, "name": ABSENT})},
        4 * MB,
        UNKNOWN_TOPIC,
    ),
    *(
        row
        for api in ("AlterConfigs", "IncrementalAlterConfigs")
        for row in (
            Row(
                api,
                "topics",
                lambda b: {
                    "resources": Many(
                        TOPIC_COUNT,
                        {
                            "type": TOPIC,
                            "name": b.topics,
                            "configs": [{"name": "retention.ms", "value": "86400000"}],
                        },
                    )
                },
                50_000,
            ),
            Row(
                api,
                "names",
                lambda _: {"resources": most(40, {"type": TOPIC, "name": ABSENT})},
                4 * MB,
                UNKNOWN_TOPIC,
            ),
        )
    ),
]

CLUSTER = [
    Row("ApiVersions", "bytes", lambda _: {}, 300, padding_bytes=REQUEST_BYTES),
    Row("DescribeCluster", "bytes", lambda _: {}, padding_bytes=REQUEST_BYTES),
    Row(
        "ElectLeaders",
        "partitions",
        lambda b: {"topics": within(b.wide_topic, range(200_000))},
        MB,
        (Error.ELECTION_NOT_NEEDED,),
    ),
    Row(
        "AlterPartitionReassignments",
        "partitions",
        lambda b: {"topics": within(b.wide_topic, most(24, {"index": INDEX_MARK}))},
        2 * MB,
        (Error.NO_REASSIGNMENT_IN_PROGRESS,),
    ),
    Row(
        "ListPartitionReassignments",
        "partitions",
        lambda b: {"topics": within(b.wide_topic, most(4, 0))},
    ),
    Row(
        "UnregisterBroker",
        "absent",
        lambda _: {"broker_id": 1000},
        errors=(Error.BROKER_ID_NOT_REGISTERED,),
    ),
    Row(
        "DecommissionBroker",
        "plan",
        lambda b: {"broker_id": b.call("DescribeCluster").controller_id, "validate_only": True},
        errors=(Error.INVALID_REQUEST,),
        needs=("topics", "wide_topic"),
    ),
    Row("DescribeActivity", "all", lambda _: {}, MB, needs=("topics", "groups")),
    Row("ListCommits", "refused", lambda _: {}, errors=NOT_A_BROKER),
    Row("RunTxnRpcs", "txn_rpcs", lambda _: {"txn_rpcs": most(88, {})}, 500_000, NOT_A_BROKER),
]

GROUPS = [
    Row(
        "FindCoordinator",
        "keys",
        lambda _: {"keys": most(16, NUMBER_MARK)},
        10 * MB,
        needs=("coordinator",),
    ),
    Row(
        "FindCoordinator",
        "bytes",
        lambda _: {"keys": longest(LONGEST)},
        100 * MB,
        needs=("coordinator",),
    ),
    Row("JoinGroup", "members", lambda b: b.leaders_join, 4 * MB),
    Row(
        "JoinGroup",
        "bytes",
        lambda b: (
            b.leaders_join
            | {
                "group": "absent",
                "member_id": "",
                "session_timeout_ms": 6000,
                "protocols": [{"name": "only", "metadata": bytes(REQUEST_BYTES)}],
            }
        ),
        errors=(Error.GROUP_MAX_SIZE_REACHED, Error.MEMBER_ID_REQUIRED),
    ),
    Row("SyncGroup", "assignment", lambda b: b.leader, 4 * MB, version=3),
    Row(
        "SyncGroup",
        "members",
        lambda b: b.leader | {"assignments": most(32, {"member_id": ABSENT})},
        4 * MB,
        version=3,
    ),
    Row("Heartbeat", "member", lambda b: b.leader),
    Row(
        "LeaveGroup",
        "members",
        lambda b: {"group": b.leader["group"], "members": most(48, {"member_id": ABSENT})},
        3 * MB,
        (Error.UNKNOWN_MEMBER_ID,),
    ),
    Row("DescribeGroups", "repeated", lambda b: {"groups": [b.leader["group"]] * 4}, 30 * MB),
    Row(
        "DescribeGroups",
        "names",
        lambda _: {"groups": Many(GROUPS_NAMED, ABSENT)},
        2 * MB,
        needs=("coordinator",),
    ),
    Row("ListGroups", "all", lambda _: {}, 200 * GROUP_COUNT, needs=("groups",)),
    Row("ListGroups", "states", lambda _: {"states": most(16, "Dead")}, needs=("groups",)),
    Row(
        "DeleteGroups",
        "names",
        lambda _: {"groups": Many(GROUPS_NAMED, ABSENT)},
        MB,
        (Error.GROUP_ID_NOT_FOUND,),
        needs=("coordinator",),
    ),
    Row(
        "OffsetCommit",
        "partitions",
        lambda b: {"group": b.rewritten_group(""), "topics": within(b.wide_topic, most(48, {}))},
        MB,
    ),
    Row(
        "OffsetCommit",
        "bytes",
        lambda b: {
            "group": b.rewritten_group("m" * 4096),
            "topics": within(b.wide_topic, Many(PARTITION_COUNT, {"metadata": "m" * 4096})),
        },
        60_000,
    ),
    Row("OffsetFetch", "all", lambda b: {"groups": [{"group": b.committed_group}]}, 4 * MB),
    Row(
        "OffsetFetch",
        "partitions",
        lambda b: {"groups": [{"group": "absent", "topics": within(b.wide_topic, most(4, 0, 72))}]},
        needs=("coordinator",),
    ),
    Row("OffsetFetch", "groups", lambda b: {"groups": Many(GROUP_COUNT, {"group": b.groups})}, MB),
    Row(
        "OffsetDelete",
        "partitions",
        lambda b: {
            "group": b.committed_group,
            "topics": within(b.written_topic, most(4, {})),
        },
        10 * MB,
    ),
]

TRANSACTIONS = [
    Row(
        "InitProducerId",
        "name",
        lambda _: {"transactional_id": LONGEST},
        needs=("coordinator",),
    ),
    Row(
        "AddPartitionsToTxn",
        "partitions",
        lambda b: b.transaction | {"topics": within(b.wide_topic, most(4, 0))},
        10 * MB,
        (Error.POLICY_VIOLATION,),
    ),
    Row(
        "AddPartitionsToTxn",
        "allowed",
        lambda b: b.transaction | {"topics": within(b.wide_topic, Many(80_000, 0))},
        500_000,
    ),
    Row("AddOffsetsToTxn", "name", lambda b: b.transaction | {"group": LONGEST}),
    Row(
        "TxnOffsetCommit",
        "partitions",
        lambda b: (
            b.transaction | {"group": "pending", "topics": within(b.wide_topic, most(40, {}))}
        ),
        MB,
        (Error.COORDINATOR_NOT_AVAILABLE,),  # if a shard's groups have no room for so many offsets
    ),
    # Only the first few requests find room, so every sender must read its replies.
    Row(
        "TxnOffsetCommit",
        "allowed",
        lambda b: (
            b.transaction | {"group": "pending", "topics": within(b.wide_topic, Many(40_000, {}))}
        ),
        200_000,
        senders=(100, 0),
    ),
    Row(
        "EndTxn",
        "name",
        lambda b: b.transactor(LONGEST[1:]),
        errors=(Error.INVALID_TXN_STATE,),
    ),
    Row(
        "WriteTxnMarkers",
        "partitions",
        lambda b: {"markers": [{"topics": within(b.wide_topic, most(4, 0, 256))}]},
        2 * MB,
        (Error.INVALID_TXN_STATE,),
    ),
    Row(
        "DescribeTransactions",
        "repeated",
        lambda b: {"transactional_ids": Many(500, b.transaction["transactional_id"])},
        10 * MB,
    ),
    Row(
        "DescribeTransactions",
        "names",
        lambda _: {"transactional_ids": Many(GROUPS_NAMED, ABSENT)},
        3 * MB,
        (Error.TRANSACTIONAL_ID_NOT_FOUND,),
        needs=("coordinator",),
    ),
    Row("ListTransactions", "all", lambda _: {}, 400_000, needs=("transactional_ids",)),
    Row(
        "ListTransactions",
        "filters",
        lambda _: {"producer_ids": range(10_000)},
        needs=("transactional_ids",),
    ),
]

SECURITY = [
    Row(
        "SaslHandshake",
        "name",
        lambda _: {"mechanism": "x" * 16_000},
        errors=(Error.UNSUPPORTED_SASL_MECHANISM,),
        listener="SASL_PLAINTEXT",
    ),
    Row(
        "SaslAuthenticate",
        "password",
        lambda _: {"token": f"\0{ADMIN}\0".encode() + b"x" * 16_000},
        errors=(Error.SASL_AUTHENTICATION_FAILED,),
        listener="SASL_PLAINTEXT",
        opening=("SaslHandshake", {"mechanism": PLAIN}),
    ),
    Row("DescribeAcls", "all", lambda _: {}, 2 * MB, needs=("acls",)),
    Row("CreateAcls", "acls", lambda _: {"acls": acls("kept")}, 4 * RULE_COUNT),
    # Only the first requests find anything, and those may be ones whose replies are not read.
    Row("DeleteAcls", "matches", doomed_acls),
    Row(
        "DeleteAcls",
        "scans",
        lambda _: {"filters": Many(100, {"name": ABSENT, "pattern": MATCH})},
        500,
        needs=("acls",),
    ),
    # An invalid filter has the longest answer, since that says what is wrong.
    Row(
        "DeleteAcls",
        "filters",
        lambda _: {"filters": most(72, {"type": 0})},
        2 * MB,
        (Error.INVALID_REQUEST,),
    ),
    Row("DescribeUserScramCredentials", "all", lambda _: {}, 2 * MB, needs=("users",)),
    Row(
        "DescribeUserScramCredentials",
        "names",
        lambda _: {"users": most(16, {"name": ABSENT})},
        10 * MB,
        (Error.RESOURCE_NOT_FOUND,),
    ),
    Row("AlterUserScramCredentials", "users", lambda _: {"upsertions": credentials()}, 2 * MB),
    Row("DescribeClientQuotas", "all", lambda _: {}, 2 * MB, needs=("quotas",)),
    Row(
        "AlterClientQuotas",
        "entries",
        lambda _: {"entries": quotas(DECODED_BYTES // 96), "validate_only": True},
        10 * MB,
        (Error.POLICY_VIOLATION,),
    ),
    Row("AlterClientQuotas", "allowed", lambda _: {"entries": quotas(RULE_COUNT)}, 2 * MB),
]

# Each names one large thing as often as it can, so a full answer would take gigabytes.
UNANSWERABLE = [
    Row(api, "unanswerable", fields, may_be_refused=True)
    for api, fields in {
        "Metadata": lambda b: {"topics": most(32, {"name": b.wide_topic})},
        "DescribeConfigs": lambda b: {
            "resources": most(40, {"type": TOPIC, "name": b.wide_topic}),
            "include_synonyms": True,
            "include_documentation": True,
        },
        "DescribeProducers": lambda b: {"topics": within(b.shared_topic, most(4, 0))},
        "DescribeGroups": lambda b: {"groups": Many(GROUPS_NAMED, b.leader["group"])},
        "OffsetFetch": lambda b: {"groups": Many(GROUPS_NAMED, {"group": b.committed_group})},
        "DescribeTransactions": lambda b: {
            "transactional_ids": Many(GROUPS_NAMED, b.transaction["transactional_id"])
        },
    }.items()
]

ROWS = RECORDS + TOPICS + CLUSTER + GROUPS + TRANSACTIONS + UNANSWERABLE + SECURITY
