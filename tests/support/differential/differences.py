"""The intended differences, by their names in docs/differences.md. Each is a test of a mismatch."""

from ..admin import BROKER, DELETE
from ..errors import Error
from .replies import ABSENT, WAITING
from .settings import BROKER_VALUES

ALTERATIONS = {"AlterConfigs", "IncrementalAlterConfigs"}
DEFAULT_SOURCE = 5
SMALL_FETCH_BYTES = 300

# Millrace's errors and Kafka's, where a request has two faults or Kafka has no code for its fault.
OTHER_SETTING_ERRORS = {
    "INVALID_TOPIC_EXCEPTION": "INVALID_CONFIG INVALID_REQUEST",
    "UNKNOWN_TOPIC_OR_PARTITION": "INVALID_CONFIG",
    "INVALID_REQUEST": "INVALID_CONFIG",
}
OTHER_ERRORS = {
    "Produce": {
        "INVALID_REQUIRED_ACKS": "UNKNOWN_TOPIC_OR_PARTITION UNSUPPORTED_COMPRESSION_TYPE",
        "INVALID_RECORD": "UNKNOWN_SERVER_ERROR",
        "UNSUPPORTED_COMPRESSION_TYPE": (
            "UNKNOWN_SERVER_ERROR TRANSACTIONAL_ID_AUTHORIZATION_FAILED"
        ),
    },
    "CreateTopics": {
        "INVALID_PARTITIONS": "INVALID_TOPIC_EXCEPTION",
        "INVALID_REPLICA_ASSIGNMENT": "INVALID_TOPIC_EXCEPTION",
        "INVALID_REPLICATION_FACTOR": "INVALID_TOPIC_EXCEPTION",
        "INVALID_REQUEST": "INVALID_TOPIC_EXCEPTION",
    },
    "AlterConfigs": OTHER_SETTING_ERRORS,
    "IncrementalAlterConfigs": OTHER_SETTING_ERRORS,
}


def errors(mismatch):
    if not mismatch.field.endswith("error"):
        return None
    return getattr(mismatch.ours, "name", None), getattr(mismatch.theirs, "name", mismatch.theirs)


def is_other_error(mismatch):
    ours, theirs = errors(mismatch) or (None, None)
    return theirs in OTHER_ERRORS.get(mismatch.api, {}).get(ours, "").split()


def is_beside_an_error(mismatch):
    return mismatch.error not in (None, ABSENT, Error.NONE, Error.MEMBER_ID_REQUIRED)


def we_alone_accept(mismatch):
    return errors(mismatch) is not None and mismatch.ours == Error.NONE


def we_alone_refuse(mismatch, error):
    return errors(mismatch) == (error, "NONE")


def asked(mismatch):
    """The settings that the request gives for the topic or the resource in question."""
    if mismatch.api == "CreateTopics":
        found = [
            each for each in mismatch.request["topics"] if each["name"] == mismatch.key("topics")
        ]
    elif mismatch.api in ALTERATIONS:
        resources = mismatch.request["resources"]
        found = [
            each for each in resources if (each["type"], each["name"]) == mismatch.key("resources")
        ]
    else:
        found = []
    return [setting for each in found for setting in each.get("configs", ())]


def asks(mismatch, ending, *values):
    return any(
        each["name"].endswith(ending) and each["value"] in values for each in asked(mismatch)
    )


def is_leniently_read(mismatch):
    return (
        asks(mismatch, "", "createtime", "Compact")
        or asks(mismatch, "cleanup.policy", "")
        or asks(mismatch, "retention.ms", "-2")
        or asks(mismatch, "gzip.level", "0")
    )


def is_of_broker(mismatch):
    return (mismatch.key("resources") or [None])[0] == BROKER


def is_own_broker_setting(mismatch):
    """
    Whether the mismatch is in a broker setting that is not compared. Only those that the episodes
    change are compared, except max.connections, where Millrace has its own default.
    """
    key = mismatch.key("configs")
    if key is None or not is_of_broker(mismatch):
        return False
    return key not in BROKER_VALUES or key == "max.connections"


def meaning(text):
    """Normalises a setting's value for comparison. All numbers below -1 become -1: no limit."""
    try:
        return max(float(text), -1)
    except (TypeError, ValueError):
        return text and [word.strip().lower() for word in text.split(",") if word.strip()]


def sources(synonyms, *, defaults=True):
    kept = [each for each in synonyms if defaults or each.source != DEFAULT_SOURCE]
    return [(each.name, meaning(each.value), each.source) for each in kept]


def is_spelt_otherwise(mismatch):
    if mismatch.field.endswith("configs.synonyms"):
        return sources(mismatch.ours) == sources(mismatch.theirs)
    return mismatch.field.endswith("configs.value") and (
        meaning(mismatch.ours) == meaning(mismatch.theirs)
    )


def adds_a_default(mismatch):
    return mismatch.field.endswith("configs.synonyms") and (
        sources(mismatch.ours, defaults=False) == sources(mismatch.theirs)
    )


def is_shorter_fetch(mismatch):
    if mismatch.field != "topics.partitions.records":
        return False
    ours, theirs = list(mismatch.ours), list(mismatch.theirs)
    return mismatch.request["max_bytes"] <= SMALL_FETCH_BYTES and ours == theirs[: len(ours)]


RECORDS = {
    "Served APIs": lambda m: m.api == "ApiVersions" and m.field.startswith("apis"),
    "Which error": is_other_error,
    "Fields beside an error": is_beside_an_error,
    "Repeats and empty lists": lambda m: (
        m.case in ("repeat", "no partitions") and m.theirs == ABSENT
    ),
    "Offset deltas": lambda m: m.case == "bad offsets" and we_alone_refuse(m, "INVALID_RECORD"),
    "First sequence": lambda m: (
        m.case == "first batch"
        and any(
            we_alone_refuse(m, each)
            for each in ("OUT_OF_ORDER_SEQUENCE_NUMBER", "NOT_ENOUGH_REPLICAS")
        )
    ),
    "Time of a retry": lambda m: (
        m.case == "in sequence" and m.field.endswith("log_append_time") and m.ours == -1
    ),
    "Old retries": lambda m: (
        errors(m) == ("DUPLICATE_SEQUENCE_NUMBER", "OUT_OF_ORDER_SEQUENCE_NUMBER")
    ),
    "Fetch budget": is_shorter_fetch,
    "No aborted transactions": lambda m: (
        m.field.endswith("aborted") and not m.ours and not m.theirs
    ),
    "Largest timestamp": lambda m: m.case == "largest after a deletion" and errors(m) is None,
    "Size after a deletion": lambda m: (
        m.case == "after a deletion" and m.field.endswith("size_bytes") and m.ours < m.theirs
    ),
}
TOPICS = {
    "Automatic creation": lambda m: (
        m.case == "creates" and errors(m) == ("NONE", "UNKNOWN_TOPIC_OR_PARTITION")
    ),
    "Lookup by id": lambda m: m.case == "by id" and m.version < 12,
    "Id in a dry run": lambda m: m.field == "topics.id" and m.request.get("validate_only"),
}
SETTINGS = {
    "Own topic settings": lambda m: (
        m.theirs == ABSENT
        and m.key("configs") in ("durability", "disk.budget.policy", "retention.protected.groups")
    ),
    "Broker settings": is_own_broker_setting,
    "Spelling of values": is_spelt_otherwise,
    "Defaults among synonyms": adds_a_default,
    "Lenient values": lambda m: we_alone_accept(m) and is_leniently_read(m),
    "Small segments": lambda m: we_alone_accept(m) and asks(m, "segment.bytes", "2000"),
    "Unknown broker setting": lambda m: (
        is_of_broker(m)
        and we_alone_refuse(m, "INVALID_CONFIG")
        and any(each["name"] == "no.such.setting" for each in asked(m))
    ),
    "Bad broker value": lambda m: (
        is_of_broker(m) and errors(m) == ("INVALID_CONFIG", "INVALID_REQUEST")
    ),
    "Deleting a fixed setting": lambda m: (
        is_of_broker(m)
        and we_alone_refuse(m, "INVALID_REQUEST")
        and any(each.get("operation") == DELETE for each in asked(m))
    ),
}
GROUPS = {
    "Restart in a full group": lambda m: m.case == "restart in a full group",
    "Client of a static member": lambda m: (
        m.field == "groups.members.client_id" and m.key("members")[0].startswith(("one#", "two#"))
    ),
    "Unused id leaves": lambda m: m.case == "unused id leaves",
    "Sync of a removed member": lambda m: (
        m.api == "SyncGroup" and errors(m) == ("UNKNOWN_MEMBER_ID", WAITING)
    ),
    "Old assignments": lambda m: (
        m.field == "groups.members.assignment" and m.ours == b"" and m.state != "Stable"
    ),
    "Subscriptions in a rebalance": lambda m: (
        m.api == "OffsetDelete"
        and m.case == "PreparingRebalance"
        and set(errors(m) or ()) == {"NONE", "GROUP_SUBSCRIBED_TO_TOPIC"}
    ),
}
DIFFERENCES = RECORDS | TOPICS | SETTINGS | GROUPS
