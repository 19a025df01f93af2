"""What a batch sends, counted by the provider."""

import codecs
import json
import os
import pty
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from openai.types import CreateEmbeddingResponse
from openai.types.chat import ChatCompletion

from cameleer_llm.batch import lines
from cameleer_llm.testing import Answer, Fault
from tests.agent.common import once_then_done
from tests.cli.common import invoke
from tests.models.common import CAMELEER

INPUT, OUTPUT = Path("in.jsonl"), Path("in.results.jsonl")
PRICES = "[prices.sim-model]\ninput = 1000\noutput = 2000\n"


def prompt_of(request):
    return request.body["messages"][-1]["content"]


def echo(request):
    return Answer(f"re: {prompt_of(request)}", input_tokens=10, output_tokens=5)  # $0.02 at PRICES.


@pytest.fixture
def model(sim):
    sim.default = echo
    return sim.endpoint("openai-chat", max_retries=0)


def write(*values):
    INPUT.write_text("".join(json.dumps(value) + "\n" for value in values))


def batch(target, *options):
    return invoke("batch", target, str(INPUT), *options)


def results(*fields):
    records = [json.loads(line) for line in OUTPUT.read_text().splitlines()]
    return [tuple(map(record.get, fields)) for record in records] if fields else records


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def started(target, *options, stderr=subprocess.PIPE):
    with subprocess.Popen([CAMELEER, "batch", target, INPUT, *options], stderr=stderr) as process:
        try:
            yield process
        finally:
            process.kill()


def route(*steps, beside=()):
    Path("routes").mkdir(exist_ok=True)
    routes = [{"route": {"from": {"uri": "direct:job", "steps": steps}}}, *beside]
    Path("routes/job.yaml").write_text(json.dumps(routes, indent=1))


@pytest.fixture
def shop():
    """A back end that lists the writes it gets. It answers only while `is_open` is set."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.writes.append((body.decode(), self.headers["Idempotency-Key"]))
            server.is_open.wait(60)
            with suppress(ConnectionError):
                self.send_response(200)
                self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.writes, server.is_open = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/orders?httpMethod=POST"
        server.is_open.set()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.is_open.set()
        server.shutdown()


def test_every_shape_of_line(sim, model):
    Path("cameleer.toml").write_text(f'[models]\nfast = "{model}"\n{PRICES}')
    user = [{"role": "user", "content": "c"}]
    body = {"model": "ignored", "messages": user, "stream": True}
    write(
        "a",
        {"id": 7, "prompt": "b", "system": "Own", "temperature": 0.5, "label": "spam"},
        {"messages": user},
        {"custom_id": "openai", "method": "POST", "url": "/v1/chat/completions", "body": body},
        {"custom_id": "responses", "url": "/v1/responses", "body": {"input": "c"}},
        {"custom_id": "anthropic", "params": {"max_tokens": 9, "messages": user}},
    )
    done = batch("fast", "-c", "1", "--system", "Shared")
    assert done.exit_code == 0 and "$0.1200" in done.stderr and '"label" is not sent' in done.stderr
    assert results("output", "cost") == [(f"re: {text}", 0.02) for text in "abcccc"]
    records, sent = results(), [request.body for request in sim.requests]
    assert (records[1]["id"], records[3]["custom_id"], sent[1]["temperature"]) == (7, "openai", 0.5)
    assert [each["messages"][0]["content"] for each in sent] == ["Shared", "Own", *["Shared"] * 4]
    assert {each["model"] for each in sent} == {"sim-model"} and "label" not in sent[1]
    assert ChatCompletion.model_validate(records[3]["response"]["body"]).choices[0].message.content == "re: c"
    assert records[5]["response"]["body"]["content"][0]["text"] == "re: c"
    assert "simulated-key" not in OUTPUT.read_text() + done.stderr


def test_lines_from_standard_input(model):
    assert invoke("batch", model, "-", input='"a"').exit_code == 2
    assert invoke("batch", model, "-", "-o", str(OUTPUT), input='"a"').exit_code == 0
    assert results("output") == [("re: a",)]


def test_embeddings(sim):
    write("a", {"custom_id": "1", "url": "/v1/embeddings", "body": {"input": "a"}})
    assert batch(sim.endpoint("openai-embeddings")).exit_code == 0
    plain, vendors = results()
    assert (
        CreateEmbeddingResponse.model_validate(vendors["response"]["body"]).data[0].embedding
        == plain["output"]
    )


def test_bad_lines_are_reported_by_number_and_the_rest_run(sim, model, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 2**20)
    faults = {
        b'{"prompt": ': "not JSON",
        b'"caf\xe9"': "not UTF-8",
        b'"' + b"x" * 3 * 2**20 + b'"': "longer than 1 MiB",
        b"[" * 100_000: "not JSON",
        b'{"prompt": "a", "id": %s}' % (b"[" * 900 + b"]" * 900): "nested over 128",
        b"42": "neither a string nor an object",
        b'{"question": "Hi"}': 'no "prompt"',
        b'{"prompt": ""}': "is empty",
        b'{"messages": "Hi"}': "not a list",
    }
    INPUT.write_bytes(codecs.BOM_UTF8 + b"\r\n".join([b'"first"', b" ", *faults, b'"last"']))
    done = batch(model)
    assert (done.exit_code, sim.count) == (1, 2)
    for number, fault in enumerate(faults.values(), 3):
        assert fault in done.stderr.partition(f"Line {number} (invalid): ")[2].splitlines()[0]
    assert results("line", "status") == [(1, "ok"), *((n, "invalid") for n in range(3, 12)), (12, "ok")]


def test_an_edited_input_pays_only_for_what_is_new(sim, model):
    write("a", "b", "twice", "twice", {"id": 1, "prompt": "old"})
    batch(model)
    write({"prompt": "new", "id": 1}, "twice", {"prompt": "a"}, "twice", "twice")
    assert batch(model).exit_code == 0 and sorted(map(prompt_of, sim.requests[5:])) == ["new", "twice"]
    expected = ["new", "twice", "a", "twice", "twice"]
    assert results("line", "output") == [(n, f"re: {text}") for n, text in enumerate(expected, 1)]
    write("b", {"id": 1, "prompt": "old"})
    batch(model)
    assert results("output") == [("re: b",), ("re: old",)] and sim.count == 7


def test_a_result_is_in_one_file_so_deleting_it_has_its_line_sent_again(sim, model):
    retired = Path("in.results.retired.jsonl")
    write("a", "b")
    batch(model)
    OUTPUT.chmod(0o600)
    write("a")
    assert "1 result(s) whose lines are gone" in batch(model).stderr
    assert (json.loads(retired.read_text())["output"], retired.stat().st_mode & 0o777) == ("re: b", 0o600)
    write("a", "b")
    batch(model)
    assert (retired.exists(), sim.count) == (False, 2)
    OUTPUT.write_text(OUTPUT.read_text().splitlines()[0])
    batch(model)
    assert (results("output"), sim.count) == ([("re: a",), ("re: b",)], 3)


def test_a_kill_while_the_files_are_rewritten_loses_no_result(sim, model, monkeypatch):
    def dying(path, target, replace=Path.replace):
        if target == OUTPUT:
            raise OSError(0, "Killed")
        replace(path, target)

    for lines_now in ("ab", "b"):
        write(*lines_now)
        batch(model)
    write("a")
    with monkeypatch.context() as patches:
        patches.setattr(Path, "replace", dying)
        assert batch(model).exit_code == 2
    write("a", "b")
    assert (batch(model).exit_code, sim.count) == (0, 2)


def test_another_models_answers_are_not_passed_off_as_this_ones(sim, model):
    write("a")
    batch(model)
    write("a", "b")
    route({"to": model})
    assert batch("direct:job").exit_code == 2
    for other in ([sim.endpoint("openai-chat", "other")], [f"{model}&temperature=1"], [model, "-s", "Hi"]):
        done = batch(*other)
        assert (done.exit_code, sim.count) == (2, 1) and "--allow-mixed" in done.stderr
    assert batch(sim.endpoint("openai-chat", api_key="renewed", request_timeout="9s")).exit_code == 0
    write("a", "b", "c")
    assert batch(sim.endpoint("openai-chat", "other"), "--allow-mixed").exit_code == 0
    assert [name.split("/")[1] for (name,) in results("model")] == ["sim-model", "sim-model", "other"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n", "empty"),
        ('"a"'.encode("utf-16"), "UTF-16"),
        (b'\n[\n"a"\n]', "not JSON Lines"),
        (b'["a",\n"b"\n]', "not JSON Lines"),
    ],
)
def test_a_file_of_another_kind_is_refused_whole(sim, model, content, cause):
    INPUT.write_bytes(content)
    done = batch(model)
    assert (done.exit_code, sim.count) == (2, 0) and cause in done.stderr


@pytest.mark.parametrize("content", ["My notes", '{"line": 1}\n', '"a"\n"b"\n'])
def test_a_file_that_is_not_a_batchs_output_is_left_alone(sim, model, content):
    write("a")
    OUTPUT.write_text(content)
    assert (batch(model).exit_code, OUTPUT.read_text(), sim.count) == (2, content, 0)


@pytest.mark.parametrize(("fault", "calls"), [(Fault(401), 1), (Fault(quota=True), 1), (Fault(404), 20)])
def test_a_failure_that_would_hit_every_line_stops_it(sim, model, fault, calls):
    write(*map(str, range(30)))
    sim.default = fault
    assert (batch(model, "-c", "1").exit_code, sim.count) == (3, calls)
    sim.default = echo
    assert (batch(model).exit_code, sim.count) == (0, calls + 30)


def test_lines_that_always_fail_do_not_hold_up_the_others(sim, model):
    write(*(f"bad {n}" for n in range(25)), "good")
    sim.default = lambda request: Fault(400) if "bad" in prompt_of(request) else echo
    assert [batch(model, "-c", "1").exit_code for _ in range(2)] == [3, 1]
    assert results("status") == [("failed",)] * 25 + [("ok",)]


def test_max_cost(sim, model):
    write(*"abcdef")
    done = batch(model, "-c", "1", "--max-cost", "0.05")
    assert (done.exit_code, sim.count) == (3, 1) and "needs a known price" in done.stderr
    Path("cameleer.toml").write_text(PRICES)
    assert (batch(model, "-c", "1", "--max-cost", "0.05").exit_code, sim.count) == (3, 4)


def test_a_kill_costs_only_the_lines_in_flight(sim, model):
    write(*map(str, range(40)))
    sim.default = lambda request: Answer(delay=60) if sim.count > 20 else echo
    with started(model, "-c", "4"):
        wait_for(lambda: sim.count == 24)
        second = batch(model)
        assert second.exit_code == 2 and "Another batch" in second.stderr
    assert (len(results()), sim.count) == (20, 24)
    OUTPUT.write_bytes(OUTPUT.read_bytes()[:-9])  # As if the kill had come in the middle of a write.
    sim.default = echo
    assert batch(model).exit_code == 0
    assert results("output") == [(f"re: {n}",) for n in range(40)]
    assert Counter(Counter(map(prompt_of, sim.requests)).values()) == {1: 35, 2: 5}


def test_ctrl_c_records_the_lines_in_flight_under_a_progress_bar(sim, model, monkeypatch):
    Path("cameleer.toml").write_text(PRICES)
    monkeypatch.setenv("TERM", "xterm")
    write(*map(str, range(20)))
    may_answer, shown, (screen, terminal) = threading.Event(), b"", pty.openpty()
    sim.default = lambda request: (sim.count <= 6 or may_answer.wait(60)) and echo
    with started(model, "-c", "1", stderr=terminal) as process:
        os.close(terminal)
        while b"$0.1200" not in shown:
            shown += os.read(screen, 4096)
        wait_for(lambda: sim.count == 7)
        process.send_signal(signal.SIGINT)
        while b"Finishing" not in shown:
            shown += os.read(screen, 4096)
        may_answer.set()
        assert process.wait(60) == 130 and b"6/20" in shown
    os.close(screen)
    assert len(results()) == 7
    assert (batch(model).exit_code, sim.count) == (0, 20)


def test_a_route_is_billed_for_all_its_calls_and_its_sources_stay_off(sim, model):
    Path("cameleer.toml").write_text(f'[models]\njob = "direct:job"\n{PRICES}')
    timer = {"from": {"uri": "timer:tick?delay=0", "steps": [{"setBody": {"constant": "x"}}, {"to": model}]}}
    route(
        {"setBody": {"simple": "{{word:to}} ${header.city} ${body}"}},
        {"to": model},
        {"to": model},
        beside=[timer],
    )
    write({"prompt": "a", "city": "Oslo"}, {"order": 1})
    assert "$0.0800" in batch("job").stderr and sim.count == 4
    assert results("output", "cost") == [("re: re: to Oslo a", 0.04), ("re: re: to  {order=1}", 0.04)]
    assert (batch("direct:job").exit_code, batch("job", "-p", "word=from").exit_code, sim.count) == (0, 2, 4)


def test_a_store_that_cannot_be_opened_means_it_could_not_start():
    route({"saga": {"steps": [{"log": "x"}]}})
    write("a")
    Path("state.db").write_text("This is not a database. " * 10)
    done = batch("direct:job", "--store", "sqlite:///state.db")
    assert (done.exit_code, OUTPUT.exists()) == (2, False) and "state.db" in done.stderr


def test_a_routes_effect_is_not_repeated_after_a_kill(shop):
    route({"to": shop.url})
    write(*"abcd")
    shop.is_open.clear()
    with started("direct:job", "-c", "2"):
        wait_for(lambda: len(shop.writes) == 2)
    shop.is_open.set()
    done = batch("direct:job")
    assert done.exit_code == 1 and "--retry-unknown" in done.stderr
    assert results("status") == [("unknown",)] * 2 + [("ok",)] * 2
    assert sorted(body for body, _ in shop.writes) == [*"abcd"]
    assert batch("direct:job", "--retry-unknown").exit_code == 0
    assert sorted(shop.writes[4:]) == sorted(shop.writes[:2]) and len({key for _, key in shop.writes}) == 4


def test_a_failed_line_is_retried_only_if_it_began_no_effect(sim, model, shop):
    route({"to": model}, {"to": shop.url}, {"setBody": {"constant": "Sum up"}}, {"to": model})
    write("early", "late")
    sim.script(Fault(503), "late", Fault(503))
    batch("direct:job", "-c", "1")
    assert results("status") == [("failed",), ("unknown",)]
    batch("direct:job")
    assert results("status") == [("ok",), ("unknown",)]
    assert [body for body, _ in shop.writes] == ["late", "re: early"]


def agent_route(sim, shop, **tool_options):
    sim.default = once_then_done(("order", {}))
    steps = [{"setBody": {"constant": "One camel"}}, {"to": shop.url}]
    parameters = {"tags": "shop", "description": "Orders.", **tool_options}
    tool = {"from": {"uri": "ai-tool:order", "parameters": parameters, "steps": steps}}
    route({"agent": {"model": sim.endpoint("anthropic"), "tags": "shop"}}, beside=[tool])
    write("Order one")


def test_an_agents_line_waits_for_approval_and_then_goes_on(sim, shop):
    agent_route(sim, shop, approval=True)
    assert [batch("direct:job").exit_code for _ in range(2)] == [1, 1] and results("status") == [("waiting",)]
    [call] = json.loads(invoke("calls", "list", "--json").stdout)
    invoke("calls", "approve", call["id"])
    assert batch("direct:job").exit_code == 0
    assert (results("output"), len(shop.writes), sim.count) == ([("Done",)], 1, 2)


def test_an_agent_that_is_killed_after_its_tool_resumes_without_repeating_it(sim, shop):
    agent_route(sim, shop)
    sim.script(sim.default, Answer(delay=60))
    with started("direct:job", "-p", "camel.agent.lease=1s"):
        wait_for(lambda: sim.count == 2)
    assert batch("direct:job").exit_code == 0
    assert (results("output"), len(shop.writes), sim.count) == ([("Done",)], 1, 3)
