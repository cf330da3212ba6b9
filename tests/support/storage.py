"""The files of a partition, as an operator sees them."""

import random

from .batches import flip, parse_batches


class Partition:
    def __init__(self, log_folder, topic, index=0):
        self.folder = log_folder / f"{topic}-{index}"

    def files(self, suffix=".log"):
        return sorted(self.folder.glob(f"*{suffix}"))

    def base_offsets(self):
        return [int(path.stem) for path in self.files()]

    def batches(self):
        return [each for path in self.files() for each in parse_batches(path.read_bytes())]

    def remove_all_but_logs(self):
        """Removes the indexes and producer snapshots, which are named by offset as segments are."""
        caches = [path for path in self.folder.glob("[0-9]*") if path.suffix != ".log"]
        assert caches
        for path in caches:
            path.unlink()


def damage_batch(path, number):
    """Changes a byte in the records of one batch of a segment, and returns that batch as it was."""
    data = path.read_bytes()
    victim = parse_batches(data)[number]
    path.write_bytes(flip(data, victim.position + len(victim.data) - 2))
    return victim


def forget_recovery_points(log_folder):
    checkpoints = list(log_folder.glob("millrace/checkpoint-*"))
    assert checkpoints
    for path in checkpoints:
        path.unlink()


def append_values(client, topic, count, size, partition=0):
    """Stores random values, one to a batch, and returns them."""
    generator = random.Random(f"{topic} {partition} {count}")
    values = [generator.randbytes(size) for _ in range(count)]
    for value in values:
        client.append(topic, value, partition=partition)
    return values
