"""Sets clients' quotas."""


def set_quota(client, value, key="producer_byte_rate", version=None, **entity):
    names = [{"type": kind.replace("_", "-"), "name": name} for kind, name in entity.items()]
    changes = [{"key": key, "value": value or 0, "remove": value is None}]
    return (
        client.call("AlterClientQuotas", version, entries=[{"entity": names, "changes": changes}])
        .entries[0]
        .error
    )
