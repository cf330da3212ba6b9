"""Episodes that produce, fetch, look up and delete records."""

from typing import ClassVar

from ..bad_batches import BAD_BATCHES, BAD_OFFSETS, BAD_RECORDS, UNREADABLE_BATCHES, numbered
from ..batches import COMPRESS, LOG_APPEND_TIME, TRANSACTIONAL, Record, batch, now_ms, wrap
from ..client import EARLIEST, LATEST, MAX_TIMESTAMP, one_partition
from ..errors import Error
from .episode import Episode
from .pair import DAY_MS

PAST_MS = 1_700_000_000_000
LIMIT_BYTES = 2000
MAX_SEQUENCE = 2**31 - 1
# Kafka neither answers null records nor closes the connection.
UNREADABLE = [records for records in UNREADABLE_BATCHES.values() if records is not None]


class Records(Episode):
    STEPS: ClassVar = {
        "produce": 8,
        "produce_in_sequence": 8,
        "produce_oddly": 3,
        "fetch": 8,
        "list_offsets": 5,
        "epoch_ends": 2,
        "delete_records": 2,
        "describe_log_dirs": 1,
    }
    LENGTH = 100

    def begin(self):
        self.plain = self.create("plain", 2, {"max.message.bytes": str(LIMIT_BYTES)})
        self.stamped = self.chance(0.4)
        settings = self.choice(
            [
                {"cleanup.policy": "compact"},
                {"cleanup.policy": "compact,delete"},
                {"min.insync.replicas": "2"},
                {"message.timestamp.before.max.ms": str(DAY_MS)},
            ]
        )
        if self.stamped:
            settings["message.timestamp.type"] = "LogAppendTime"
        self.special = self.create("special", 1, settings)
        self.partitions = [(self.plain, 0), (self.plain, 1), (self.special, 0)]
        self.ends = dict.fromkeys(self.partitions, 0)
        self.has_deleted = False
        self.accepted = {}  # the batches of each producer in each partition

    def topics(self, fields, repeats=True):
        """
        Returns a request's `topics`, with `fields(partition)` for each partition, and the `case`
        that names what is unusual about them.
        """
        missing = [(self.plain, 2), (self.plain, -1), (self.prefix + "no", 0), ("a b", 0), ("", 0)]
        chosen = list(
            dict.fromkeys(self.mostly(each, *missing) for each in self.some(self.partitions))
        )
        case = self.mostly("", "repeat", "no partitions", odds=0.06) if repeats else ""
        topics = {self.prefix + "empty": []} if case == "no partitions" else {}
        for name, index in chosen:
            topics.setdefault(name, []).append({"index": index} | fields((name, index)))
        if case == "repeat":
            topics[name].append(topics[name][0])
        listed = [{"name": name, "partitions": partitions} for name, partitions in topics.items()]
        return {"topics": listed, "case": case}

    def record(self):
        key = self.mostly(self.randbytes(3), None, b"")
        value = self.mostly(self.randbytes(self.randint(1, 60)), None, b"")
        headers = self.mostly((), (("a", b"1"), ("é", None)), (("", b""),))
        return Record(value, key, headers, PAST_MS + self.randint(0, 100))

    def batch(self, count=None, **header):
        records = [self.record() for _ in range(count or self.randint(1, 4))]
        codec = self.mostly("none", *COMPRESS, odds=0.5)
        return batch(*records, codec=codec, leader_epoch=self.mostly(-1, 0, 7), **header)

    def send_batches(self, **request):
        reply = self.call("Produce", **request)
        results = {
            (topic.name, each.index): each
            for topic in getattr(reply, "topics", ())
            for each in topic.partitions
        }
        for partition, result in results.items():
            if result.error == Error.NONE:
                self.ends[partition] = max(self.ends[partition], result.base_offset + 2)
        return results

    def produce(self):
        topics = self.topics(lambda _: {"records": self.batch()}, repeats=False)
        self.send_batches(acks=self.mostly(self.choice([-1, 1]), 0, 0, 2, -2), **topics)

    def produce_in_sequence(self):
        partition, producer_id = self.choice(self.partitions[::2]), self.mostly(1, 2, odds=0.2)
        accepted = self.accepted.setdefault((partition, producer_id), [])
        epoch, first, count = accepted[-1] if accepted else (0, 0, 0)
        following = (first + count) & MAX_SEQUENCE
        others = [
            (epoch, following + 1),
            (epoch + 1, 0),
            (epoch + 1, 3),
            (max(epoch - 1, 0), following),
        ]
        others += [(epoch, first), (epoch, 0), (epoch, MAX_SEQUENCE - 1)]
        sent = (*self.mostly((epoch, following), *others, odds=0.3), self.randint(1, 3))
        if accepted and self.chance(0.25):
            sent = self.choice(accepted[-7:])
        records = self.batch(
            sent[2], producer_id=producer_id, epoch=sent[0], sequence=sent[1] & MAX_SEQUENCE
        )
        case = "in sequence" if accepted or sent[1] == 0 else "first batch"
        topics = one_partition(*partition, records=records)
        result = self.send_batches(topics=topics, case=case).get(partition)
        if result and result.error == Error.NONE and sent not in accepted:
            accepted.append(sent)

    def odd_batch(self):
        def compressed(payload, count):
            codec = self.choice(["none", "gzip", "lz4"])
            return wrap(
                COMPRESS[codec](payload),
                count,
                codec,
                base_timestamp=PAST_MS,
                max_timestamp=PAST_MS,
            )

        def timed(timestamp):
            return batch(self.record(), Record(b"v", b"k", timestamp=timestamp))

        cases = {
            "bad batch": lambda: self.choice(list(BAD_BATCHES.values()))[0],
            "unreadable batch": lambda: self.choice(UNREADABLE),
            "bad records": lambda: compressed(*self.choice(list(BAD_RECORDS.values()))),
            "bad offsets": lambda: compressed(
                numbered(*self.choice(list(BAD_OFFSETS.values()))), 3
            ),
            "large": lambda: batch(
                Record(bytes(LIMIT_BYTES - self.randint(69, 73)), b"k", timestamp=PAST_MS)
            ),
            "future": lambda: timed(now_ms() + DAY_MS),
            "no time": lambda: batch(Record(b"v", b"k", timestamp=-1)),
            "wrong max timestamp": lambda: self.batch(
                max_timestamp=self.choice([-1, PAST_MS + 500])
            ),
            "base offset": lambda: self.batch(base_offset=5),
            "claims append time": lambda: self.batch(flags=LOG_APPEND_TIME),
            "transactional": lambda: self.batch(
                flags=TRANSACTIONAL, producer_id=9, epoch=0, sequence=0
            ),
        }
        case = self.choice([*cases, "bad batch", "bad batch", "bad records"])
        return case, cases[case]()

    def produce_oddly(self):
        case, records = self.odd_batch()
        self.send_batches(topics=one_partition(self.plain, records=records), case=case)

    def offset_in(self, partition):
        return self.mostly(self.randint(0, self.ends.get(partition, 0)), -1, -2, 1000)

    def leader_epoch(self):
        return self.mostly(self.choice([-1, 0]), 1, -2)

    def fetch(self):
        def fields(partition):
            return {
                "offset": self.offset_in(partition),
                "current_leader_epoch": self.leader_epoch(),
                "max_bytes": self.mostly(1 << 20, 0, 1, 200, 500, odds=0.3),
            }

        session_id, session_epoch = self.mostly((0, -1), (0, 0), (7, 1), (7, -1), (0, 1))
        self.call(
            "Fetch",
            min_bytes=self.choice([0, 1, 1 << 20]),
            max_bytes=self.mostly(1 << 20, 0, 1, 300, 300, odds=0.3),
            isolation_level=self.choice([0, 1]),
            session_id=session_id,
            session_epoch=session_epoch,
            **self.topics(fields),
        )

    def list_offsets(self):
        def fields(partition):
            times = [
                EARLIEST,
                LATEST,
                PAST_MS + self.randint(0, 110),
                self.choice([0, 2**62, -4, -9]),
            ]
            # Which of a broker's own timestamps is the largest depends on its speed.
            if not (self.stamped and partition[0] == self.special):
                times.append(MAX_TIMESTAMP)
            return {"timestamp": self.choice(times), "current_leader_epoch": self.leader_epoch()}

        request = self.topics(fields)
        times = {each["timestamp"] for topic in request["topics"] for each in topic["partitions"]}
        if self.has_deleted and times == {MAX_TIMESTAMP} and not request["case"]:
            request["case"] = "largest after a deletion"
        elif self.has_deleted and MAX_TIMESTAMP in times:
            return
        self.call("ListOffsets", isolation_level=self.choice([0, 1]), **request)

    def epoch_ends(self):
        def fields(_):
            epoch = self.choice([0, 0, -1, 1])
            return {"leader_epoch": epoch, "current_leader_epoch": self.leader_epoch()}

        self.call("OffsetForLeaderEpoch", **self.topics(fields))

    def delete_records(self):
        self.has_deleted = True
        self.call("DeleteRecords", **self.topics(lambda each: {"offset": self.offset_in(each)}))

    def describe_log_dirs(self):
        topics = [
            topic | {"partitions": [each["index"] for each in topic["partitions"]]}
            for topic in self.topics(lambda _: {})["topics"]
        ]
        case = "after a deletion" if self.has_deleted else ""
        self.call("DescribeLogDirs", case=case, topics=self.mostly(topics, None, [], odds=0.4))
