"""A broker with much of everything, so that a short request can have a long reply."""

import functools
import re

from .batches import batch
from .broker import KIB, MIB, Millrace
from .client import FOREVER_MS, one_partition
from .codec import frame
from .errors import Error
from .flood import NUMBER_MARK, BulkCodec, Many, numbered
from .schema import APIS
from .security import ADMIN, AUTHORIZER, PLAIN, READ, SHA_256, TOPIC, Authority, acl, login_of
from .waiting import wait_until

TOPIC_COUNT = 5000
PARTITION_COUNT = 10_000
GROUP_COUNT = 5000
MEMBER_COUNT, MEMBER_BYTES = 16, 256 * KIB
RULE_COUNT = 10_000  # of ACLs, of users, and of quotas
PRODUCER_COUNT = 2000
STORED_BATCHES, BATCH_BYTES = 64, 1_000_000
LISTENERS = ("PLAINTEXT", "SASL_PLAINTEXT", "SSL")
LONG_PREFIX = "x" * 200
PASSING = {
    Error.COORDINATOR_LOAD_IN_PROGRESS,
    Error.COORDINATOR_NOT_AVAILABLE,
    Error.NOT_COORDINATOR,
    Error.CONCURRENT_TRANSACTIONS,
}


def every_partition(topic, **fields):
    partitions = [{"index": index, **fields} for index in range(PARTITION_COUNT)]
    return [{"name": topic, "partitions": partitions}]


def acls(user):
    return Many(RULE_COUNT, acl(user, READ, TOPIC, LONG_PREFIX + NUMBER_MARK))


def credentials():
    secret = {"mechanism": 1, "salt": bytes(16), "salted_password": bytes(32)}
    return Many(RULE_COUNT, {"name": LONG_PREFIX + NUMBER_MARK} | secret)


def quotas(count):
    entity = [{"type": "client-id", "name": LONG_PREFIX + NUMBER_MARK}]
    return Many(count, {"entity": entity, "changes": [{"key": "producer_byte_rate", "value": 1e9}]})


class Crowded(Millrace):
    """
    A broker whose large topics, groups and so on are properties. Each is created when it is first
    read, and most return the name or the size of what they created.
    """

    def __init__(self, folder, **settings):
        self.authority = Authority(folder / "certificates")
        usual = {
            "listeners": ",".join(f"{name}://127.0.0.1:0" for name in LISTENERS),
            "ssl_keystore_location": self.authority.issue("broker"),
            "sasl_enabled_mechanisms": f"{PLAIN},{SHA_256}",
            "sasl_jaas_config": login_of(ADMIN),
            # Every name is looked up among the ACLs, and those that the loads use have none.
            "authorizer_class_name": AUTHORIZER,
            "allow_everyone_if_no_acl_found": "true",
            "group_initial_rebalance_delay_ms": 0,
        }
        super().__init__(folder, **usual | settings)

    def address_of(self, listener):
        return self.host, self.ports()[LISTENERS.index(listener)]

    def peak_bytes(self):
        return int(re.search(r"VmHWM:\s*(\d+)", self.proc("status").read_text())[1]) * KIB

    def forget_peak(self):
        self.proc("clear_refs").write_text("5")

    def call_each(self, api, requests, version=None):
        """Returns the replies in any order. It waits for coordinators, and allows no errors."""
        codec = BulkCodec(APIS[api], APIS[api].newest if version is None else version)
        waiting, replies = list(requests), []
        # Requests on different connections share their flushes.
        clients = [self.connect() for _ in waiting[:50]]

        def call_all():
            while waiting:
                calls = [(client, waiting.pop()) for client in clients[: len(waiting)]]
                for client, fields in calls:
                    client.socket.sendall(frame(codec.encode_request(0, b"tests", fields)))
                refused = []
                for client, fields in calls:
                    reply = client.read_frame()
                    errors = codec.errors_in(reply) - {Error.NONE}
                    assert errors <= PASSING, f"{api}: {errors}"
                    if errors:
                        refused.append(fields)
                    else:
                        replies.append(codec.decode_reply(0, reply))
                if refused:
                    waiting.extend(refused)
                    return False
            return True

        wait_until(call_all, api)
        for client in clients:
            client.close()
        return replies

    def call(self, api, version=None, **fields):
        return self.call_each(api, [fields], version)[0]

    def create(self, name, partitions=1):
        self.call("CreateTopics", topics=[{"name": name, "partitions": partitions}])
        return name

    @functools.cached_property
    def topics(self):
        """The pattern of many topics' names."""
        name = "t" + NUMBER_MARK
        self.call("CreateTopics", 4, topics=Many(TOPIC_COUNT, {"name": name, "partitions": 1}))
        return name

    @functools.cached_property
    def wide_topic(self):
        return self.create("wide", PARTITION_COUNT)

    @functools.cached_property
    def written_topic(self):
        """Loads write here, and leave the other topics as they are."""
        return self.create("written", 100)

    @functools.cached_property
    def stored_topic(self):
        topics = one_partition(self.create("stored"), records=batch(bytes(BATCH_BYTES)))
        self.call_each("Produce", [{"topics": topics}] * STORED_BATCHES)
        return "stored"

    @functools.cached_property
    def shared_topic(self):
        """Its one partition remembers many producers."""
        name = self.create("shared")
        grants = self.call_each("InitProducerId", [{}] * PRODUCER_COUNT)
        batches = [batch(b"", producer_id=each.producer_id, epoch=0, sequence=0) for each in grants]
        with self.connect() as client:
            for records in batches:
                client.send("Produce", topics=one_partition(name, records=records))
            assert not any(client.receive().topics[0].partitions[0].error for _ in batches)
        return name

    @functools.cached_property
    def coordinator(self):
        for key_type in (0, 1):
            self.call("FindCoordinator", 3, key="any", key_type=key_type)

    @functools.cached_property
    def committed_group(self):
        """It has an offset for each partition of the wide topic, with 4 MB of metadata in all."""
        self.need("coordinator")
        topics = every_partition(self.wide_topic, offset=0, metadata="m" * 400)
        self.call("OffsetCommit", group="committed", topics=topics)
        return "committed"

    @functools.cached_property
    def groups(self):
        self.need("coordinator")
        topics = one_partition(self.wide_topic, offset=0)
        names = (numbered(LONG_PREFIX, number) for number in range(GROUP_COUNT))
        self.call_each("OffsetCommit", ({"group": name, "topics": topics} for name in names))
        return LONG_PREFIX + NUMBER_MARK

    def rewritten_group(self, metadata):
        """
        Returns a group that has committed `metadata` for the wide topic's first partition.
        Committing the same again then takes no more memory.
        """
        self.need("coordinator")
        name = f"rewritten-{len(metadata)}"
        topics = one_partition(self.wide_topic, offset=0, metadata=metadata)
        self.call("OffsetCommit", group=name, topics=topics)
        return name

    def delete_groups(self):
        """Makes room for a load's groups, since group.max.memory.bytes cannot hold every load's."""
        made = vars(self)
        if "coordinator" not in made:
            return
        groups = self.call("ListGroups").groups
        for each in groups:
            if each.group == "pending":
                self.call("EndTxn", commit=False, **made.pop("transaction"))
            elif each.group in ("forming", "stable"):
                members = self.call("DescribeGroups", groups=[each.group]).groups[0].members
                leavers = [{"member_id": member.member_id} for member in members]
                self.call("LeaveGroup", group=each.group, members=leavers)

        def delete_all():
            # A group with offsets in a transaction stays until it has had the marker.
            with self.connect() as client:
                results = client.call("DeleteGroups", groups=[each.group for each in groups]).groups
            return {each.error for each in results} <= {Error.NONE, Error.GROUP_ID_NOT_FOUND}

        wait_until(delete_all, "the deletion of the groups")
        for part in ("committed_group", "groups", "leaders_join", "leader"):
            made.pop(part, None)

    def form_group(self, group, member_bytes):
        """Returns the leader's JoinGroup, and its reply. The group then awaits its assignments."""
        self.need("coordinator")
        join = {
            "group": group,
            "session_timeout_ms": FOREVER_MS,
            "rebalance_timeout_ms": FOREVER_MS,
            "protocol_type": "tests",
            "protocols": [{"name": "only", "metadata": bytes(member_bytes)}],
        }
        join["member_id"] = self.call("JoinGroup", 3, **join).member_id
        for _ in range(MEMBER_COUNT - 1):
            self.connect().send("JoinGroup", 3, **join | {"member_id": ""})
        wait_until(
            lambda: (
                len(self.call("DescribeGroups", groups=[group]).groups[0].members) == MEMBER_COUNT
            ),
            "the members",
        )
        return join, self.call("JoinGroup", 3, **join)

    @functools.cached_property
    def leaders_join(self):
        """A JoinGroup that is answered at once with every member's metadata."""
        return self.form_group("forming", MEMBER_BYTES)[0]

    @functools.cached_property
    def leader(self):
        """The leader of a stable group. Its assignment is 4 MiB, and so is the group's metadata."""
        _, joined = self.form_group("stable", MEMBER_BYTES)
        who = {"group": "stable", "generation": joined.generation, "member_id": joined.member_id}
        share = {"member_id": joined.member_id, "assignment": bytes(4 * MIB)}
        self.call("SyncGroup", 3, assignments=[share], **who)
        return who

    def transactor(self, name):
        self.need("coordinator")
        reply = self.call("InitProducerId", transactional_id=name, timeout_ms=FOREVER_MS)
        return {"transactional_id": name, "producer_id": reply.producer_id, "epoch": reply.epoch}

    @functools.cached_property
    def transaction(self):
        """It is open, and holds every partition of the wide topic and the group "pending"."""
        who = self.transactor("open")
        topics = [{"name": self.wide_topic, "partitions": range(PARTITION_COUNT)}]
        self.call("AddPartitionsToTxn", topics=topics, **who)
        self.call("AddOffsetsToTxn", group="pending", **who)
        return who

    @functools.cached_property
    def transactional_ids(self):
        self.need("coordinator")
        names = (numbered(LONG_PREFIX, number) for number in range(PRODUCER_COUNT))
        self.call_each("InitProducerId", ({"transactional_id": name} for name in names))

    @functools.cached_property
    def acls(self):
        self.call("CreateAcls", acls=acls("kept"))

    @functools.cached_property
    def users(self):
        self.call("AlterUserScramCredentials", upsertions=credentials())

    @functools.cached_property
    def quotas(self):
        self.call("AlterClientQuotas", entries=quotas(RULE_COUNT))

    def need(self, *parts):
        for part in parts:
            getattr(self, part)
