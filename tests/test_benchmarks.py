"""The harness, not the speeds: its verdicts, its checks, and that the docs show its results."""

import json
import sys

import pytest

if sys.platform != "linux":
    pytest.skip("The benchmarks need Linux", allow_module_level=True)

from benchmarks import load
from benchmarks.chart import chart
from benchmarks.processes import ROOT, start_mock
from benchmarks.publish import CHART, PUBLISHED, filled
from benchmarks.rows import Row, Stack, cheaper, level
from benchmarks.sections import calls
from benchmarks.worker import Worker


def test_the_docs_show_the_published_results():
    results = json.loads(PUBLISHED.read_bytes())
    for page in ROOT.glob("docs/*.md"):
        assert page.read_text("utf-8") == filled(page, results), "Run make bench-docs"
    assert CHART.read_text("utf-8") == chart(results)


def test_targets_are_judged_on_medians_and_a_failed_subject_meets_none():
    costs = {"ours": iter([10, 90, 11]), "slow": iter([99] * 3), "fast": iter([22] * 3), "broken": iter([1])}
    targets = [
        cheaper("µs", "ours", ["slow", "fast"], 2),
        cheaper("µs", "ours", ["slow", "fast"], 3),
        level("µs", "ours", at_most=10),
        level("µs", "broken", at_most=10),
    ]
    row = Row("row", "", list(costs), lambda subject, _: lambda: {"µs": next(costs[subject])}, targets)
    result = row.run(3)
    verdicts = [(target["value"], target["met"]) for target in result["targets"]]
    assert verdicts == [(2, True), (2, False), (11, False), (None, None)]
    assert (list(result["samples"]), list(result["failures"])) == (["ours", "slow", "fast"], ["broken"])


def test_a_wrong_answer_gives_no_figure():
    wrong = {"choices": [{"message": {"role": "assistant", "content": "Wrong"}, "finish_reason": "stop"}]}
    with Stack() as stack:
        port, worker = start_mock(stack)[1], Worker(stack)
        load.fetch(port, "/application/json", body=json.dumps(wrong).encode(), method="PUT")
        with pytest.raises(RuntimeError, match="AssertionError"):
            worker.sample(calls.per_call, "ours", f"http://127.0.0.1:{port}/replay", "small")
        assert worker.sample(calls.per_call, "ours", f"http://127.0.0.1:{port}/now", "small")["CPU µs"] > 0
