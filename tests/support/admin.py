"""An operator's calls. Each change is in force when its method returns, on Kafka too."""

import itertools

from .broker import Kafka
from .client import one_partition, only_partition
from .errors import Error
from .waiting import wait_until

TOPIC, BROKER = 2, 4
SET, DELETE, APPEND, SUBTRACT = range(4)
FROM_TOPIC, FROM_BROKER, FROM_CLUSTER, FROM_FILE, FROM_DEFAULT = range(1, 6)
EVERY_BROKER = (BROKER, "")

marks = itertools.count(10**9)


def resource(which, **fields):
    """`which` is a topic's name, or a type and a name."""
    kind, name = (TOPIC, which) if isinstance(which, str) else which
    return {"type": kind, "name": name, **fields}


class Admin:
    def __init__(self, broker, client=None):
        self.broker = broker
        self.client = client or broker.connect()
        self.marker = None

    @property
    def this_broker(self):
        return BROKER, str(self.client.call("Metadata", topics=[]).controller_id)

    def settle(self):
        """
        Waits until Kafka has acted on every earlier metadata change. Kafka applies changes in
        order, but only after answering them, and it reports a change before acting on it. So this
        makes two more changes (marks), and waits to see each. For Millrace it does nothing, since a
        change must be in force when it is answered.
        """
        if isinstance(self.broker, Kafka):
            self.pass_mark()
            self.pass_mark()

    def pass_mark(self):
        mark, key = str(next(marks)), "retention.ms"
        if not self.marker:
            self.marker = "marks"
            self.client.try_create(self.marker)
            self.client.wait_for_leaders(self.marker)
        change = resource(self.marker, configs=[{"name": key, "value": mark}])
        self.client.call("AlterConfigs", resources=[change])
        wait_until(lambda: self.setting(self.marker, key).value == mark, "Kafka's metadata")

    def add_partitions(self, topic, count, version=None, assignments=None, **fields):
        topics = [{"name": topic, "count": count, "assignments": assignments}]
        (result,) = self.client.call("CreatePartitions", version, topics=topics, **fields).topics
        self.settle()
        return result

    def delete_records(self, topic, offset, partition=0, version=None):
        topics = one_partition(topic, partition, offset=offset)
        return only_partition(self.client.call("DeleteRecords", version, topics=topics))

    def describe(self, which, keys=None, version=None, **fields):
        resources = [resource(which, keys=keys)]
        reply = self.client.call("DescribeConfigs", version, resources=resources, **fields)
        (result,) = reply.resources
        return result

    def settings(self, which, keys=None, **fields):
        result = self.describe(which, keys, **fields)
        assert result.error == Error.NONE, result
        return {setting.name: setting for setting in result.configs}

    def setting(self, which, key, **fields):
        return self.settings(which, [key], include_synonyms=True, **fields)[key]

    def own_settings(self, topic):
        settings = self.settings(topic).values()
        return {each.name: each.value for each in settings if each.source == FROM_TOPIC}

    def alter(self, api, which, configs, version=None, **fields):
        resources = [resource(which, configs=configs)]
        (result,) = self.client.call(api, version, resources=resources, **fields).resources
        self.settle()
        return result

    def replace(self, which, settings, **fields):
        configs = [{"name": key, "value": str(value)} for key, value in settings.items()]
        return self.alter("AlterConfigs", which, configs, **fields)

    def edit(self, which, settings, operation=SET, **fields):
        """None deletes a setting."""
        configs = [
            {"name": key, "operation": DELETE}
            if value is None
            else {"name": key, "operation": operation, "value": str(value)}
            for key, value in settings.items()
        ]
        return self.alter("IncrementalAlterConfigs", which, configs, **fields)

    def set(self, which, settings, operation=SET):
        result = self.edit(which, settings, operation)
        assert result.error == Error.NONE, result
