"""The harness, not the speeds: its verdicts, its checks, and that the docs show its results."""

import json
import os
import select
import sys

import pytest

if sys.platform != "linux":
    pytest.skip("The benchmarks need Linux", allow_module_level=True)

from benchmarks import agents, load
from benchmarks.chart import chart
from benchmarks.processes import ROOT, Process, mock_url, start_mock
from benchmarks.publish import CHART, PUBLISHED, filled
from benchmarks.replies import said
from benchmarks.rows import Row, Skipped, Stack, cheaper, level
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


def test_a_peer_that_the_machine_lacks_is_skipped_and_is_no_failure():
    def prepare(subject, _):
        if subject == "absent":
            raise Skipped("It needs Node.js.")
        return lambda: {"µs": 1}

    result = Row("row", "", ["absent", "ours"], prepare).run(2)
    assert (result["skipped"], result["failures"]) == ({"absent": "It needs Node.js."}, {})
    assert result["samples"] == {"ours": {"µs": [1, 1]}}


async def test_a_run_whose_tool_did_nothing_gives_no_figure():
    class Idle(agents.BareLoop):
        async def call_tool(self, arguments):
            return "The tool failed."

    with Stack() as stack:
        url = mock_url(stack, "rounds-2")
        working, idle = agents.BareLoop(url), Idle(url)
        async with working.session, idle.session:
            await agents.run_checked(working, 2, 0)
            with pytest.raises(AssertionError, match="did not run"):
                await agents.run_checked(idle, 2, 0)


def test_a_stream_that_is_cut_short_gives_no_figure():
    chunk = b'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\n'
    assert said(chunk + b"data: [DONE]\n\n", "chat", is_streamed=True) == "Hi"
    with pytest.raises(AssertionError):
        said(chunk, "chat", is_streamed=True)


def test_a_subject_is_charged_for_its_children_which_end_with_it(tmp_path):
    child = "import pathlib, time; kept = b'x' * 50_000_000; pathlib.Path('ready').touch(); time.sleep(60)"
    with Stack() as stack:
        shell = Process(stack, ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", child], tmp_path)
        shell.wait_until((tmp_path / "ready").exists)
        assert shell.megabytes() > 50
        ended = os.pidfd_open(shell.family()[1])
    assert select.select([ended], [], [], 10)[0]
    os.close(ended)
