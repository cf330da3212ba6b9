"""Real clients that write and read without a pause, and what they have been promised."""

import subprocess
import threading
from collections import Counter, defaultdict

from .ledger import Entry, Ledger
from .programs import QUICK_JVM, SOURCES, build_java, build_python
from .waiting import PATIENCE_S, wait_until

# So that a broker that has gone silent holds a client up for less than a round lasts. No address
# ever changes, so librdkafka need not drop all its brokers and bootstrap again when all are down.
IMPATIENT = (
    ["request.timeout.ms=2000", "socket.connection.setup.timeout.ms=1000"],
    [
        "socket.timeout.ms=2000",
        "socket.connection.setup.timeout.ms=1000",
        "reconnect.backoff.max.ms=500",
        "metadata.recovery.strategy=none",
    ],
)


class Streams:
    """Java's and librdkafka's, each a producer and a member of a group of its own."""

    def __init__(self, cluster, topic, partitions, settings=([], [])):
        self.cluster = cluster
        self.topic = topic
        self.partitions = range(partitions)
        self.ledger = Ledger([(topic, index) for index in self.partitions])
        self.counts = Counter()
        self.acknowledged = defaultdict(set)  # an old retry is answered without an offset
        self.failures = []
        self.lock = threading.Lock()
        self.commands = [
            [*program, cluster.address, topic, str(partitions), str(writer), *settings[writer]]
            for writer, program in enumerate(self.build())
        ]
        self.processes, self.listeners = [], []

    @staticmethod
    def build():
        return (
            ["java", *QUICK_JVM, "-cp", build_java(), "Stream"],
            [build_python(), SOURCES / "python/stream.py"],
        )

    def __enter__(self):
        for writer, command in enumerate(self.commands):
            with (self.cluster.folder / f"stream-{writer}.log").open("wb") as log:
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
                self.processes.append(subprocess.Popen(command, text=True, **pipes))
            self.listeners.append(threading.Thread(target=self.listen, args=[writer]))
            self.listeners[-1].start()
        return self

    def __exit__(self, *_):
        for process, listener in zip(self.processes, self.listeners, strict=True):
            process.kill()
            listener.join()
            process.__exit__(None, None, None)

    def listen(self, client):
        for line in self.processes[client].stdout:
            event, *words = line.split()
            with self.lock:
                if event == "failed":
                    self.failures.append(line)
                elif line.endswith("\n"):
                    partition, offset, *entry = map(int, words)
                    if offset >= 0:
                        self.ledger.promise((self.topic, partition), offset, [Entry(*entry)])
                    if event == "stored":
                        self.acknowledged[self.topic, partition].add(Entry(*entry))
                    self.counts[event, client, partition] += 1

    def await_progress(self, events=("stored", "read")):
        """Until each client has stored a record in each partition, and read one from it."""
        with self.lock:
            before = self.counts.copy()
        keys = [(e, client, p) for e in events for client in (0, 1) for p in self.partitions]

        def have_moved():
            assert not self.failures, self.failures[:5]
            assert all(process.poll() is None for process in self.processes)
            return all(self.counts[key] > before[key] for key in keys)

        try:
            wait_until(have_moved, "both clients to make progress in every partition")
        except AssertionError as error:
            error.add_note(f"stalled: {[key for key in keys if self.counts[key] == before[key]]}")
            for path in self.cluster.folder.glob("stream-*.log"):
                error.add_note(f"{path.name}:\n{path.read_text()[-3000:]}")
            raise

    def finish(self):
        """Ends the clients once their sends are answered, and audits every partition."""
        for process in self.processes:
            process.stdin.close()
        for process, listener in zip(self.processes, self.listeners, strict=True):
            assert process.wait(PATIENCE_S) == 0
            listener.join()
        assert self.failures == []
        assert self.ledger.audit(self.cluster) == []
        for partition, entries in self.ledger.stored.items():
            assert set(entries) ^ self.acknowledged[partition] == set()
        return sum(map(len, self.acknowledged.values()))
