"""Reads a broker's HTTP pages."""

import http.client
import re

from prometheus_client.parser import text_string_to_metric_families

from .waiting import PATIENCE_S, wait_until


def metrics_address(broker):
    return re.search(r"metrics at http://(\S+)/metrics", broker.log)[1]


def page(broker, path, method="GET"):
    """Returns the status and the text."""
    connection = http.client.HTTPConnection(metrics_address(broker), timeout=PATIENCE_S)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def samples(broker):
    status, text = page(broker, "/metrics")
    assert status == 200, text
    return [each for family in text_string_to_metric_families(text) for each in family.samples]


def metric(broker, name, **labels):
    """The sum of the series that have these labels, or None."""
    wanted = {key: str(value) for key, value in labels.items()}.items()
    values = [
        each.value
        for each in samples(broker)
        if each.name == name and wanted <= each.labels.items()
    ]
    return sum(values) if values else None


def await_metric(broker, name, value, **labels):
    wait_until(lambda: metric(broker, name, **labels) == value, f"{name} to be {value}")
