"""What a broker has promised to keep, and the check that it has."""

import struct
from collections import Counter, defaultdict, namedtuple

from .batches import Record

# A record's identity, which is also its key. Serials count up for each writer and partition.
Entry = namedtuple("Entry", "writer serial size")
KEY = struct.Struct(">III")


def record_of(entry):
    key = KEY.pack(*entry)
    return Record((key * (entry.size // KEY.size + 1))[: entry.size], key)


def entry_of(record):
    entry = Entry(*KEY.unpack(record.key))
    assert record == record_of(entry), f"the record at {record.offset} has changed"
    return entry


def find_faults(stored, promises):
    """`stored` lists a partition's entries from offset 0, and `promises` holds (offset, entry)."""
    faults, offsets, last_serials = [], {}, {}
    for offset, entry in enumerate(stored):
        if entry in offsets:
            faults.append(("duplicated", offset, entry))
        elif entry.serial < last_serials.get(entry.writer, 0):
            faults.append(("reordered", offset, entry))
        offsets.setdefault(entry, offset)
        last_serials[entry.writer] = entry.serial
    for offset, entry in promises:
        if offsets.get(entry) != offset:
            faults.append(("moved" if entry in offsets else "lost", offset, entry))
    return sorted(faults)


class Ledger:
    """A record is promised once it has been acknowledged, or shown to a consumer."""

    def __init__(self, partitions):
        self.partitions = partitions
        self.serials = Counter()
        self.promises = {partition: set() for partition in partitions}
        self.stored = defaultdict(list)

    def new_entry(self, writer, partition, size):
        self.serials[writer, partition] += 1
        return Entry(writer, self.serials[writer, partition], size)

    def promise(self, partition, first_offset, entries):
        self.promises[partition].update(enumerate(entries, first_offset))

    def audit(self, client, from_start=True):
        """Returns the faults. Unless `from_start`, what earlier audits read is not read again."""
        faults = []
        for partition in self.partitions:
            stored = self.stored[partition]
            if from_start:
                stored.clear()
            start = len(stored)
            records = client.records(*partition, offset=start)
            assert [each.offset for each in records] == list(range(start, start + len(records)))
            stored += map(entry_of, records)
            faults += [(*each, partition) for each in find_faults(stored, self.promises[partition])]
            self.promise(partition, start, stored[start:])
        return faults
