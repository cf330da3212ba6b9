"""Sends one request again and again from many connections, at little cost to the sender.

The request is encoded once and sent from a file in memory. Of each reply only the start is copied
out of the kernel, which is enough to tell an answer from a refusal.
"""

import contextlib
import itertools
import os
import select
import socket
import struct
import time
from dataclasses import dataclass

from .codec import NUMBERS, Codec, Reader

REQUEST_ID, OPENING_ID = 1, 0  # correlation ids; the reply to an opening request is ignored
SAMPLE_BYTES = 512
RESET_ON_CLOSE = struct.pack("ii", 1, 0)
NUMBER_MARK, INDEX_MARK = "########", 0x7E7D7C7B
SPELLINGS = {
    NUMBER_MARK.encode(): lambda number: b"%08d" % number,
    INDEX_MARK.to_bytes(4): NUMBERS["int32"].pack,
}


@dataclass
class Many:
    """An array of `count` copies of `item`, each with its own number in place of one mark.

    NUMBER_MARK is for a part of a string, and INDEX_MARK for an int32.
    """

    count: int
    item: object

    def __len__(self):
        return self.count


def numbered(prefix, number):
    """The name that Many makes of `prefix + NUMBER_MARK`."""
    return f"{prefix}{number:08}"


class BulkCodec(Codec):
    """Also encodes Many, and notes the errors in as much of a reply as it is given."""

    def encode_field(self, field, value):
        if not isinstance(value, Many):
            return super().encode_field(field, value)
        item = self.encode(field, value.item)
        for mark, spell in SPELLINGS.items():
            before, found, after = item.partition(mark)
            if found:
                items = before + (after + before).join(map(spell, range(value.count))) + after
                break
        else:
            items = item * value.count
        return self.encode_length("int32", value) + items

    def decode(self, field, reader):
        value = super().decode(field, reader)
        if field.type == "error":
            self.errors.add(value)
        return value

    def errors_in(self, start_of_reply):
        self.errors = set()
        reader = Reader(start_of_reply)
        reader.number("int32")
        if self.flexible and self.api.name != "ApiVersions":
            reader.skip_tags()
        # The reader raises one of these where the sample ends.
        with contextlib.suppress(AssertionError, IndexError):
            self.decode(self.api.fields[1], reader)
        return frozenset(self.errors)


class Sender:
    """One connection. If it reads, it awaits each reply. If not, it sends for as long as it can."""

    def __init__(self, address, reads):
        self.reads = reads
        self.socket = socket.socket()
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not reads:
            # Replies are to pile up in the broker, and not in the kernel.
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        self.socket.setblocking(False)
        self.socket.connect_ex(address)
        self.sent_bytes = 0
        self.sample = b""
        self.received_bytes = 0

    def send(self, file, size_bytes):
        """Returns whether the whole request has gone."""
        left_bytes = size_bytes - self.sent_bytes
        self.sent_bytes += os.sendfile(self.socket.fileno(), file, self.sent_bytes, left_bytes)
        self.sent_bytes %= size_bytes
        return self.sent_bytes == 0

    def receive(self, scratch):
        """Returns the size and the start of a reply, once all of it has come."""
        left_bytes = self.frame_bytes() - self.received_bytes
        if self.received_bytes < SAMPLE_BYTES:
            data = self.socket.recv(min(left_bytes, SAMPLE_BYTES))
            self.sample += data
            count = len(data)
        else:
            count = self.socket.recv_into(scratch, min(left_bytes, len(scratch)), socket.MSG_TRUNC)
        if count == 0:
            raise ConnectionResetError
        self.received_bytes += count
        if self.received_bytes < self.frame_bytes():
            return None
        reply = self.received_bytes - 4, self.sample[4:]
        self.sample, self.received_bytes = b"", 0
        return reply

    def frame_bytes(self):
        """Until the length has come, only the length is awaited."""
        return 4 + (int.from_bytes(self.sample[:4]) if len(self.sample) >= 4 else 0)


class Flood:
    """Connections that all send `frames`. One that the broker closes is opened again."""

    def __init__(self, address, codec, frames, readers, non_readers):
        self.address = address
        self.codec = codec
        self.size_bytes = len(frames)
        self.file = os.memfd_create("request")
        os.write(self.file, frames)
        self.scratch = bytearray(1 << 22)
        self.poll = select.epoll()
        self.senders = {}
        self.samples = set()
        self.replies = set()  # of a size and the errors at the start
        self.reply_count = 0
        self.closed_count = 0
        # The two kinds take turns, so that neither has the broker's memory to itself at first.
        for number in range(max(readers, non_readers)):
            for reads, count in ((True, readers), (False, non_readers)):
                if number < count:
                    self.connect(reads)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for sender in self.senders.values():
            sender.socket.close()
        self.poll.close()
        os.close(self.file)

    def connect(self, reads):
        sender = Sender(self.address, reads)
        self.senders[sender.socket.fileno()] = sender
        self.poll.register(sender.socket, select.EPOLLOUT)

    def serve(self, sender, events):
        if events & select.EPOLLIN:
            reply = sender.receive(self.scratch)
            if reply and int.from_bytes(reply[1][:4]) == REQUEST_ID:
                self.samples.add(reply)
                self.reply_count += 1
                self.poll.modify(sender.socket, select.EPOLLOUT)
        elif sender.send(self.file, self.size_bytes) and sender.reads:
            self.poll.modify(sender.socket, select.EPOLLIN)

    def run_for(self, seconds):
        deadline = time.monotonic() + seconds
        while (left_s := deadline - time.monotonic()) > 0:
            for descriptor, events in self.poll.poll(left_s):
                sender = self.senders[descriptor]
                try:
                    self.serve(sender, events)
                except BlockingIOError:
                    pass
                except ConnectionError:
                    self.closed_count += 1
                    self.senders.pop(descriptor).socket.close()
                    self.connect(sender.reads)
        # Decoding is expensive, so at most 20 of the distinct replies are decoded.
        for size_bytes, start in itertools.islice(self.samples, 20):
            self.replies.add((size_bytes, self.codec.errors_in(start)))
        self.samples.clear()
