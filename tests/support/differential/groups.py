"""
Episodes in the life of a group. A join or a sync may wait, so each has a connection of its own,
and after every step the two brokers must have answered the same ones.
"""

import struct
from types import SimpleNamespace
from typing import ClassVar

from ..errors import Error
from .episode import Episode, Parted
from .pair import SETTINGS
from .replies import Alias

FULL = SETTINGS["group_max_size"]
# Long enough that nothing expires.
TIMEOUT_MS = 600_000
# How much longer to wait for the second broker, which should have answered already.
GRACE_S = 2
# Every member prefers them in this order, as Kafka breaks a tied vote by hash.
PROTOCOLS = ["range", "sticky", "other"]
STATES = ["Empty", "PreparingRebalance", "CompletingRebalance", "Stable", "Dead"]


def subscription(topic, user_data):
    return struct.pack(">hih", 0, 1, len(topic)) + topic.encode() + struct.pack(">i", 1) + user_data


class Groups(Episode):
    STEPS: ClassVar = {
        "join_anew": 4,
        "join_again": 5,
        "advance": 8,
        "sync": 3,
        "heartbeat": 4,
        "leave": 2.5,
        "commit": 5,
        "fetch_offsets": 3,
        "delete_offsets": 2,
        "describe": 1,
        "list_groups": 1,
        "delete_groups": 1,
        "delete_topic": 0.1,
    }
    LENGTH = 50

    def begin(self):
        self.topics = [self.create("read", 2), self.create("other", 1)]
        self.group = self.prefix + "group"
        self.protocol_type = self.mostly("consumer", "connect", odds=0.2)
        self.known = []  # every member that has been given an id, pending and gone ones too
        self.joins = {}  # the last join of each
        self.may_lead = set()
        self.waiting = []
        self.generation = 0
        self.protocol = PROTOCOLS[0]
        self.leader = None
        self.look()

    def look(self, case=""):
        (self.state,) = self.call("DescribeGroups", 5, case, groups=[self.group]).groups
        self.members = sorted((each.member_id, each.instance_id) for each in self.state.members)
        self.known += [each for each in self.members if each not in self.known]
        if len(self.members) == 1:
            self.may_lead.add(self.members[0][1] or self.members[0][0])

    def start(self, api, version, request, case=""):
        line = self.new_line(f"client{len(self.history)}")
        self.send(line, api, version, request)
        call = SimpleNamespace(line=line, api=api, version=version, request=request, case=case)
        # The newest call's replies are compared first. Any mismatch in older calls may be only a
        # consequence of it.
        self.waiting.insert(0, call)
        # Kafka forms a first generation on a timer, even one of no length.
        if api == "JoinGroup" and self.state.state in ("Empty", "Dead"):
            self.finish(call, None)
        self.collect()

    def collect(self):
        for side in self.sides:
            side.settle_groups()
            if self.state.state in ("Stable", "CompletingRebalance"):
                side.await_last_rebalance(self.group)
        for each in [each for each in self.waiting if each.line.has_reply()]:
            self.finish(each, 0 if each.case else GRACE_S)
        self.look()

    def finish(self, call, patience_s):
        self.waiting.remove(call)
        reply = self.judge(
            call.api, call.version, call.request, call.line.receive(patience_s), call.case
        )
        call.line.close()
        if reply.error == Error.GROUP_MAX_SIZE_REACHED and call.request["member_id"]:
            raise Parted  # Kafka removes the member too, but lets the others wait on.
        if call.api != "JoinGroup" or not isinstance(getattr(reply, "member_id", ""), Alias):
            return
        if reply.error in (Error.NONE, Error.MEMBER_ID_REQUIRED):
            member = (reply.member_id, call.request["instance_id"])
            self.known += [member] * (member not in self.known)
            self.joins[reply.member_id] = call.request["protocols"]
        if reply.error == Error.NONE:
            self.generation, self.leader = reply.generation, reply.leader
            self.protocol = reply.protocol

    def some_group(self):
        return self.mostly(self.group, self.prefix + "none", "", odds=0.06)

    def some_member(self):
        """Mostly a member as it is, and at times one that is pending, gone, fenced or unknown."""
        strangers = [("", None), ("nobody", None), ("nobody", "one"), ("", "one")]
        member = self.choice(self.members or strangers)
        member = self.mostly(member, *self.known[-4:], self.choice(strangers), odds=0.25)
        return member[0], self.mostly(member[1], None, "one", "unknown", odds=0.06)

    def identity(self):
        member_id, instance_id = self.some_member()
        generation = self.mostly(
            self.generation, self.generation - 1, self.generation + 1, -1, odds=0.15
        )
        return {
            "group": self.some_group(),
            "generation": generation,
            "member_id": member_id,
            "instance_id": instance_id,
        }

    def version_for(self, api, instance_id, first_static):
        versions = [each for each in self.versions[api] if not instance_id or each >= first_static]
        return self.choice(versions)

    def protocols(self):
        names = self.mostly(PROTOCOLS[:2], PROTOCOLS[:1], PROTOCOLS[1:], PROTOCOLS[2:], odds=0.25)
        metadata = subscription(self.topics[0], self.mostly(b"a", b"b"))
        return [{"name": name, "metadata": metadata} for name in names]

    def join(self, member_id, instance_id, protocols, **changes):
        request = {
            "group": self.group,
            "session_timeout_ms": TIMEOUT_MS,
            "rebalance_timeout_ms": TIMEOUT_MS,
            "member_id": member_id,
            "instance_id": instance_id,
            "protocol_type": self.protocol_type,
            "protocols": protocols,
            "reason": self.mostly(None, "a reason"),
        }
        restarts = not member_id and instance_id and instance_id in dict(self.members).values()
        case = "restart in a full group" if restarts and len(self.members) == FULL else ""
        # It ends the episode, so it is kept rare.
        if not case or self.chance(0.2):
            version = self.version_for("JoinGroup", instance_id, 5)
            self.start("JoinGroup", version, request | changes, case)

    def join_mistake(self):
        mistakes = [
            {"group": ""},
            {"session_timeout_ms": self.choice([-1, 5999, 1_800_001])},
            {"protocol_type": self.choice(["", "another"]) if self.members else ""},
            {"protocols": []},
        ]
        return self.mostly({}, *mistakes, odds=0.12)

    def join_with(self, member_id, instance_id, protocols):
        changes = {"protocols": protocols} | self.join_mistake()
        self.join(member_id, instance_id, **changes)

    def join_anew(self):
        self.join_with("", self.mostly(None, "one", "one", "two", odds=0.45), self.protocols())

    def join_again(self):
        member_id, instance_id = self.some_member()
        if self.known and self.chance(0.4):
            member_id, instance_id = self.known[-1]
        # Kafka never answers the first of two joins by one member.
        if not self.is_waiting("JoinGroup", member_id):
            protocols = self.joins.get(member_id) if self.chance(0.7) else None
            self.join_with(member_id, instance_id, protocols or self.protocols())

    def is_waiting(self, api, member_id):
        """A member that has yet to learn its id waits in the join that gave it one."""
        if api == "JoinGroup" and member_id in dict(self.members) and member_id not in self.joins:
            return True
        asked = [each.request["member_id"] for each in self.waiting if each.api == api]
        return bool(member_id) and member_id in asked

    def advance(self):
        """Does what real members would, so that the group does become stable."""
        if self.state.state == "CompletingRebalance":
            leaders = [each for each in self.members if each[0] == self.leader]
            for member_id, instance_id in leaders:
                member = {"member_id": member_id, "instance_id": instance_id}
                self.sync({"group": self.group, "generation": self.generation} | member)
        elif self.state.state == "PreparingRebalance":
            for member_id, instance_id in self.members:
                if not self.is_waiting("JoinGroup", member_id):
                    self.join(member_id, instance_id, self.joins.get(member_id) or self.protocols())
        elif not self.members:
            self.join_anew()

    def sync(self, identity=None):
        request = identity or self.identity()
        if self.is_waiting("SyncGroup", request["member_id"]):
            return
        assigned = [member_id for member_id, _ in self.members if self.chance(0.85)]
        request["assignments"] = [
            {"member_id": member_id, "assignment": self.randbytes(4)}
            for member_id in self.mostly(assigned, [*assigned, "nobody"])
        ]
        request["protocol_type"] = self.mostly(self.protocol_type, None, "another")
        request["protocol"] = self.mostly(self.protocol, None, "another")
        self.start("SyncGroup", self.version("SyncGroup"), request)

    def heartbeat(self):
        self.call("Heartbeat", **self.identity())

    def leave(self):
        leaving = [self.some_member() for _ in range(self.mostly(1, 0, 2, 2, odds=0.3))]
        if len(self.members) > 2:
            # Kafka would choose the next leader by hash.
            seats = dict(self.members)
            leaving = [each for each in leaving if not {*each, seats.get(each[0])} & self.may_lead]
        members = [
            {"member_id": self.mostly(member_id, ""), "instance_id": instance_id}
            for member_id, instance_id in leaving
        ]
        member_id = leaving[0][0] if leaving else "nobody"
        self.call("LeaveGroup", group=self.some_group(), member_id=member_id, members=members)
        if any(each in self.joins and each not in dict(self.members) for each, _ in leaving):
            self.look("unused id leaves")
        self.collect()

    def some_topics(self, partition):
        names = dict.fromkeys(
            self.mostly(each, self.prefix + "no", "a b") for each in self.some(self.topics)
        )
        return [
            {"name": name, "partitions": [partition(index) for index in self.some_indexes()]}
            for name in names
        ]

    def some_indexes(self):
        return self.mostly(self.some([0, 1]), [0, 0], [-1], [0, 5], odds=0.15)

    def commit(self):
        def partition(index):
            return {
                "index": index,
                "offset": self.mostly(self.randint(0, 100), -1, -5),
                "leader_epoch": self.choice([-1, 0, 3]),
                "metadata": self.mostly(
                    "", None, "é", "x" * 4096, "x" * 4097, "é" * 4096, odds=0.4
                ),
            }

        alone = {"group": self.mostly(self.group, self.prefix + "alone", odds=0.3)}
        self.call(
            "OffsetCommit",
            retention_ms=self.mostly(-1, TIMEOUT_MS),
            topics=self.some_topics(partition),
            **self.mostly(self.identity(), alone, odds=0.3),
        )
        self.look()

    def some_groups(self):
        groups = self.some([self.group, self.prefix + "alone", self.prefix + "none"])
        return self.mostly(groups, [*groups, groups[0]], [], odds=0.1)

    def fetch_offsets(self):
        version = self.version("OffsetFetch")

        def topics():
            return self.mostly(self.some_topics(int), [], *[None] * 4 * (version >= 2), odds=0.5)

        if version >= 8:
            request = {
                "groups": [
                    {"group": group, "topics": topics()}
                    for group in dict.fromkeys(self.some_groups())
                ]
            }
        else:
            request = {
                "group": self.mostly(self.group, self.prefix + "alone", odds=0.3),
                "topics": topics(),
            }
        self.call("OffsetFetch", version, require_stable=self.chance(0.5), **request)

    def delete_offsets(self):
        topics = self.some_topics(lambda index: {"index": index})
        group = self.mostly(self.some_group(), self.prefix + "alone", odds=0.2)
        self.call("OffsetDelete", case=self.state.state, group=group, topics=topics)

    def describe(self):
        self.call("DescribeGroups", groups=self.some_groups(), include_operations=self.chance(0.5))

    def list_groups(self):
        states = self.mostly([], self.some(STATES), ["stable", "EMPTY"], ["none"], odds=0.6)
        self.call("ListGroups", states=states)

    def delete_groups(self):
        self.call("DeleteGroups", groups=self.some_groups())
        self.collect()

    def delete_topic(self):
        self.call("DeleteTopics", 5, names=self.topics[1:])
        self.collect()
