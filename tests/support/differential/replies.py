"""Rids replies of what must differ between two brokers, and compares the rest."""

import re
from collections import Counter
from dataclasses import dataclass
from types import SimpleNamespace

from ..batches import LOG_APPEND_TIME, now_ms, parse_batches
from ..schema import NO_ID

# In place of an error code, where there is no reply.
CLOSED, WAITING = "a closed connection", "no reply yet"
ABSENT = "absent"
UNKNOWN_ID = bytes(range(16))

UUID_SUFFIX = re.compile(r"-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
TIMES = {"timestamp", "log_append_time", "base_timestamp", "max_timestamp"}

# Kafka fills these lists from hash tables. Each is compared as a set, by its entries' keys.
UNORDERED = {
    "apis": ("key",),
    "configs": ("name",),
    "groups": ("group",),
    "members": ("member_id", "instance_id"),
    "partitions": ("index",),
    "resources": ("type", "name"),
    "topics": ("name",),
}
# A mismatch in these lists is reported once, not for each entry.
WHOLE = {"records", "record_errors", "synonyms"}


class Alias(str):
    """Stands for a random id. In a request, each broker gets its own id for it."""


class Normaliser:
    """Turns one broker's replies into their normal form, and aliases back into its ids."""

    def __init__(self, broker):
        self.broker = broker
        self.started_ms = now_ms()
        self.aliases, self.ids, self.counts = {}, {}, Counter()

    def alias(self, stem, value):
        if value not in self.aliases:
            self.counts[stem] += 1
            self.aliases[value] = Alias(f"{stem}#{self.counts[stem]}")
            self.ids[self.aliases[value]] = value
        return self.aliases[value]

    def resolve(self, value):
        if isinstance(value, dict):
            return {name: self.resolve(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self.resolve(each) for each in value]
        return self.ids[value] if isinstance(value, Alias) else value

    def structure(self, entry):
        fields = {name: self.field(entry, name, value) for name, value in vars(entry).items()}
        return SimpleNamespace(**fields)

    def field(self, entry, name, value):
        if isinstance(value, list):
            return self.entries(name, value)
        if name == "records" and value:
            return self.batches(value)
        if name in ("member_id", "leader") and UUID_SUFFIX.search(str(value)):
            return self.alias(UUID_SUFFIX.sub("", value), value)
        if name == "id" and value not in (NO_ID, UNKNOWN_ID):
            return self.alias(f"id of {entry.name}", value)
        if name == "producer_id" and hasattr(entry, "error"):
            return value if value < 0 else "an id"
        if name == "session_id":
            return value and "an id"
        if name == "message":
            # The text of an error is not compared. A message without an error is, because some
            # clients treat any message as a failure.
            failed = getattr(entry, "error", True)
            return "" if failed or value in (None, "NONE") else value
        if name in ("cluster_id", "documentation"):
            return bool(value)
        if name in ("total_bytes", "usable_bytes"):
            return value > 0
        if name in TIMES and self.started_ms <= value <= now_ms():
            return "now"
        if name == "port" and value == self.broker.port:
            return "PORT"
        if name in ("path", "value") and isinstance(value, str):
            value = value.replace(str(self.broker.data), "DATA")
            return re.sub(r"(?<=127\.0\.0\.1:)\d+", "PORT", value)
        return value

    def entries(self, name, values):
        entries = [
            self.structure(each) if isinstance(each, SimpleNamespace) else each for each in values
        ]
        if name != "topics" or any(vars(each).keys() != {"name", "partitions"} for each in entries):
            return entries
        # Kafka may list a topic twice, with the partitions in error last.
        merged = {}
        for each in entries:
            merged.setdefault(each.name, []).extend(each.partitions)
        return [SimpleNamespace(name=topic, partitions=found) for topic, found in merged.items()]

    def batches(self, data):
        """A client drops the part of a batch that a fetch ends in."""
        batches = []
        for each in parse_batches(data):
            header = each.header._asdict()
            if each.header.attributes & LOG_APPEND_TIME:
                del header["crc"]
            records = [SimpleNamespace(**vars(record)) for record in each.records()]
            batches.append(self.structure(SimpleNamespace(**header, contents=records)))
        return batches or b""


@dataclass
class Mismatch:
    """One field that differs. `ours` is Millrace's value, and `theirs` is Kafka's."""

    path: tuple  # of (field name, key of the entry or None)
    ours: object
    theirs: object
    error: object = None  # the one that both gave beside the field
    state: str = ""  # of the group that the field describes
    api: str = ""
    version: int = 0
    request: dict = None
    case: str = ""  # the episode's word for what is odd about the request

    @property
    def field(self):
        return ".".join(name for name, _ in self.path)

    def key(self, name):
        return dict(self.path).get(name)


def by_key(name, entries):
    if name not in UNORDERED:
        return dict(enumerate(entries))
    keyed, seen = {}, Counter()
    for entry in sorted(entries, key=lambda entry: str(getattr(entry, "error", ""))):
        parts = tuple(getattr(entry, part, None) for part in UNORDERED[name])
        key = parts if len(parts) > 1 else parts[0]
        keyed[(key, "again", seen[key]) if seen[key] else key] = entry
        seen[key] += 1
    return keyed


def compare(ours, theirs, path=()):
    """Yields the mismatches of two structures. If their error codes differ, it yields only that."""
    errors = getattr(ours, "error", ABSENT), getattr(theirs, "error", ABSENT)
    if errors[0] != errors[1]:
        yield Mismatch((*path, ("error", None)), *errors)
        return
    for name, our_value in vars(ours).items():
        their_value = getattr(theirs, name, ABSENT)
        if our_value == their_value:
            continue
        if name in WHOLE or not (holds_structures(our_value) and holds_structures(their_value)):
            yield Mismatch((*path, (name, None)), our_value, their_value, errors[0])
            continue
        our_entries, their_entries = by_key(name, our_value), by_key(name, their_value)
        for key in our_entries | their_entries:
            both = our_entries.get(key, ABSENT), their_entries.get(key, ABSENT)
            if ABSENT in both:
                yield Mismatch((*path, (name, key)), *both)
            else:
                for mismatch in compare(*both, (*path, (name, key))):
                    mismatch.state = getattr(theirs, "state", mismatch.state)
                    yield mismatch


def holds_structures(value):
    return isinstance(value, list) and all(isinstance(each, SimpleNamespace) for each in value)


def errors_in(value):
    if isinstance(value, list):
        return {error for each in value for error in errors_in(each)}
    if not isinstance(value, SimpleNamespace):
        return set()
    return errors_in(list(vars(value).values())) | (
        {value.error} if "error" in vars(value) else set()
    )
