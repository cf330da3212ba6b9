"""`millrace bench report`: what its page shows of real results, and which files it refuses."""

import copy
import json
import re
import subprocess
from html.parser import HTMLParser

import pytest

from support.broker import MILLRACE
from support.commands import run

pytestmark = pytest.mark.sanitize

HOSTILE = "<script>alert(1)</script>\"'><img src=//x>&amp;\x1b"


class Page(HTMLParser):
    """The page's tags, and the text, table rows and lines of each section."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes = set(), set()
        self.text, self.rows, self.lines = {None: ""}, {}, {}
        self.section, self.row = None, None
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.tags.add(tag)
        self.attributes |= attributes.keys()
        if tag == "section":
            self.section = attributes["id"]
            self.text[self.section], self.rows[self.section], self.lines[self.section] = "", {}, []
        elif tag == "tr":
            self.row = []
        elif tag in ("th", "td"):
            self.row.append("")
        elif attributes.get("class", "").startswith("line "):
            self.lines[self.section].append(re.findall(r"[ML]([\d.]+) ([\d.]+)", attributes["d"]))

    def handle_endtag(self, tag):
        if tag == "tr":
            self.rows[self.section][self.row[0]], self.row = self.row[1:], None

    def handle_data(self, data):
        self.text[self.section] += data
        if self.row:
            self.row[-1] += data


@pytest.fixture
def measure(broker):
    def one_run(words=""):
        words = f"end-to-end --json --partitions 2 --batch-size 1 --records 200 {words}"
        return json.loads(run(MILLRACE, "bench", "-b", broker.address, *words.split()))

    return one_run


@pytest.fixture
def report(tmp_path):
    """Runs the command on results or on bytes. It returns the page, or else the complaint."""

    def make(*results, status=0):
        paths = [tmp_path / f"{number}.json" for number in range(len(results))]
        for path, result in zip(paths, results, strict=True):
            path.write_bytes(result if isinstance(result, bytes) else json.dumps(result).encode())
        ended = subprocess.run(
            [MILLRACE, "bench", "report", *paths], capture_output=True, text=True, check=False
        )
        assert ended.returncode == status, ended.stderr
        assert status == 0 or not ended.stdout
        return ended.stderr if status else ended.stdout

    return make


def test_the_settings_that_differ_come_before_the_figures(measure, report):
    flushed, other = measure(), measure("--topic-config durability=written --producers 2")
    page = Page(report(flushed, other))
    assert list(page.rows)[:2] == ["differences", "results"]
    assert page.rows["differences"] == {
        "": ["A0.json", "B1.json"],
        "Durability": ["flushed before acknowledgement", "not flushed before acknowledgement"],
        "Producers": ["4", "2"],
    }
    assert "the same load" in Page(report(flushed, measure())).text["differences"]


def test_two_ways_to_flush_every_record_are_alike(measure, report):
    ours, kafkas = measure(), measure()
    kafkas["topic_settings"]["configs"]["flush.messages"] = "1"
    assert "the same load" in Page(report(ours, kafkas)).text["differences"]
    for result in ours, kafkas:
        result["topic_settings"]["durability"]["flushes_before_ack"] = False
    assert "flush.messages" in Page(report(ours, kafkas)).rows["differences"]


def test_a_failed_run_comes_first_and_has_no_ratio(measure, report):
    page = Page(report(measure(), measure() | {"error": "it broke", "warnings": ["too slow"]}))
    assert next(iter(page.rows)) == "warnings"
    assert "too slow" in page.text["warnings"]
    assert "\u00d7" not in page.text["results"]


def test_it_shows_each_runs_figures(measure, report):
    first = measure()
    first["broker_cpu"]["s_per_gb"] = 1234.4
    first["produce"]["series"] = [
        {"end_s": end_s, "records_per_s": rate} for end_s, rate in [(1, 0), (2, 300), (3, 600)]
    ]
    second, third = copy.deepcopy(first), copy.deepcopy(first)
    second["broker_cpu"]["s_per_gb"] *= 2
    third["broker_cpu"] = {"problem": "this broker does not report its CPU time"}
    page = Page(report(first, second, third))
    assert page.rows["results"]["Broker CPU, s/GB"] == ["1,234", "2,469 2 \u00d7 A", "\u2013"]
    assert "C was not measured: this broker" in page.text["cost"]
    assert [float(y) for _, y in page.lines["produce"][0]] == [222, 116, 10]
    # The consumers have four charts of three lines. The second is of the percentiles.
    assert len(page.lines["fetch"]) == 12
    assert len(page.lines["fetch"][3]) == len(first["fetch"]["percentiles"])


def test_text_stays_text_and_nothing_is_loaded(measure, report):
    result = measure()
    result["warnings"] = [HOSTILE]
    result |= {"label": HOSTILE, "error": HOSTILE, "date": HOSTILE, "preset": HOSTILE}
    result["pauses"] = [{"start_s": 0, "seconds": 1.5, "cause": HOSTILE}]
    result["broker"]["version"] = result["host"]["name"] = result["check"]["result"] = HOSTILE
    result["broker_cpu"] = {"problem": HOSTILE}
    result["topic_settings"]["configs"][HOSTILE] = HOSTILE
    html = report(result, measure())
    page = Page(html)
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert not page.attributes & {"src", "href"}
    assert not re.search(r"url\(|@import|\x1b", html)
    assert f"failed: {HOSTILE[:-1]}\\x1b" in page.text["warnings"]
    assert "paused for 1.500 s" in page.text["warnings"]


def test_a_file_from_windows_gives_the_same_page(measure, report):
    result = measure()
    text = json.dumps(result, indent=2).replace("\n", "\r\n")
    assert report(text.encode("utf-8-sig")) == report(result)


def test_a_bad_file_is_named_with_the_cause(measure, report):
    result = measure()
    text = json.dumps(result)
    older = {key: value for key, value in result.items() if key != "format"}
    for content, expected in [
        (b"", "it is empty"),
        (text[:-40].encode(), "cut short"),
        (text.encode("utf-16"), "UTF-16"),
        (b"Broker    Millrace\n", "not the JSON that"),
        (text.encode() * 2, "not the JSON that"),
        ({"name": "a package"}, "not a result"),
        ([result], "not a result"),
        (older, "older"),
        (result | {"format": 2}, "format"),
        (result | {"produce": result["produce"] | {"mb_per_s": "1,5"}}, "produce: mb_per_s"),
        (result | {"fetch": result["fetch"] | {"series": [{"end_s": 1e300}]}}, "series[0]: end_s"),
        (result | {"fetch": result["fetch"] | {"percentiles": [[100, 1]]}}, "percentiles[0]"),
    ]:
        complaint = report(result, content, status=1)
        assert "1.json: " in complaint
        assert expected in complaint
    assert "from 1 to 8" in report(*[result] * 9, status=2)


def test_the_output_is_never_one_of_the_results(measure, tmp_path):
    path, page = tmp_path / "a.json", tmp_path / "a.html"
    path.write_text(json.dumps(measure()))
    refused = subprocess.run(
        [MILLRACE, "bench", "report", path, "-o", path], capture_output=True, check=False
    )
    assert b"would overwrite" in refused.stderr
    refused = subprocess.run(
        [MILLRACE, "bench", "report", "-o", tmp_path / "b.json", path],
        capture_output=True,
        check=False,
    )
    assert b"looks like a result" in refused.stderr
    run(MILLRACE, "bench", "report", path, "-o", page)
    assert page.read_bytes() == run(MILLRACE, "bench", "report", path)
