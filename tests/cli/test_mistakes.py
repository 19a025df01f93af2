"""What a newcomer gets wrong in a new project, and what the terminal then says."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cameleer_llm import ConfigError, Runtime, route_schema
from cameleer_llm.core.errors import needs_extra
from cameleer_llm.core.options import format_duration, parse_duration
from cameleer_llm.testing import Fault
from tests.cli.common import invoke
from tests.engine.support import serve

ROUTES = """\
- from: {uri: 'rest:post:/ask', steps: [to: 'direct:ask']}
- from:
    uri: direct:ask
    steps:
      - filter:
          simple: "${body} == 'sum'"
          steps:
            - convertBodyTo: Integer
      - to: '{{model}}'
"""


async def test_a_failed_exchange_is_logged_with_its_step_and_what_to_mend(sim, caplog):
    Path("app.yaml").write_text(ROUTES)
    sim.default = Fault(404, "Said by the provider")
    async with serve(Runtime("app.yaml", properties={"model": sim.endpoint("anthropic")})) as client:
        for body in ("sum", "", "Hi"):
            await client.post("/ask", data=body)
    failures = [each for each in caplog.records if each.message.startswith("Exchange")]
    assert [each.facts["step"] for each in failures] == ["app.yaml:8", "app.yaml:9", "app.yaml:9"]
    assert "There is no prompt: the body is empty" in failures[1].message
    assert "Check the model's name" in failures[2].message and "Said by" not in caplog.text


@pytest.mark.parametrize(
    ("line", "said"),
    [("1 / 0", "tools.py:2: ZeroDivisionError: division by zero"), ("def f(:", "(tools.py, line 2)")],
)
def test_a_fault_in_the_tools_module_is_one_line(line, said):
    invoke("init")
    Path("tools.py").write_text(f"\n{line}\n")
    done = subprocess.run([sys.executable, "-m", "cameleer_llm", "check"], capture_output=True, text=True)
    [complaint] = done.stderr.splitlines()
    assert done.returncode == 1 and said in complaint


def test_a_short_name_in_a_route_is_shown_as_its_uri():
    Path("app.yaml").write_text(ROUTES)
    with pytest.raises(ConfigError, match=r"llm:\?provider=groq&model=meta/llama$"):
        Runtime("app.yaml", properties={"model": "groq/meta/llama"}).load()


def test_a_missing_extra_names_a_command_that_works_in_any_folder():
    command = r'Run: pip install "opentelemetry-[^ ]+" "opentelemetry-[^ ]+"$'
    with pytest.raises(ConfigError, match=command), needs_extra("otel", "Tracing"):
        raise ImportError


def test_a_default_duration_can_be_typed_as_it_is_shown():
    for written in ("30d", "1h", "90s", "1500ms", "500ms", "0ms"):
        assert format_duration(parse_duration(written)) == written
    assert route_schema()["definitions"]["parameters.llm"]["properties"]["retryDelay"]["default"] == "500ms"


def test_a_store_that_has_slipped_under_a_table_is_not_passed_over():
    Path("cameleer.toml").write_text('[models]\nfast = "groq/m"\nstore = "sqlite:///shared.db"')
    with pytest.raises(ConfigError, match="'store' is under"):
        invoke("keys", "create", "ada")


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_property_without_a_value_is_a_usage_error(command):
    done = invoke(command, "--property", "model")
    assert done.exit_code == 2 and "NAME=VALUE" in done.stderr


@pytest.mark.parametrize(
    ("file", "content", "command", "said"),
    [
        ("cameleer.toml", 'models.a = "groq/m?apiKey=os.environ/FOO"', "check", "is written {{env:FOO}}."),
        ("cameleer.toml", 'models.a = "azure/m"', "check", "Did you mean 'azure-openai'?"),
        ("cameleer.toml", '[models.a]\nendpoint = ["groq/m"]', "check", r"Did you mean 'endpoints'\?$"),
        ("cameleer.toml", '[models]\na = "groq/m"', "check cameleer.toml", "with --config"),
        ("config.yaml", "model_list: []", "run --config config.yaml", "not TOML.*litellm.md"),
    ],
)
def test_a_mistake_with_the_config_is_named(file, content, command, said):
    Path(file).write_text(content)
    with pytest.raises(ConfigError, match=said):
        invoke(*command.split())


def test_an_empty_listing_does_not_hide_a_mistyped_name():
    assert "no store at" in invoke("calls", "list", "--store", "sqlite:///nope.db").stderr
    invoke("keys", "create", "team", "--budget", "$5")
    assert "$5" in invoke("keys", "list").stdout
    assert "no usage" in invoke("usage", "--key", "team", "--since", "30d").stdout
    assert "24h or 30d" in invoke("usage", "--since", "30").stderr
    with pytest.raises(ConfigError, match="Did you mean 'team'"):
        invoke("usage", "--key", "tem")


def test_ask_explains_a_name_from_the_config():
    invoke("init")
    assert "'chat' is a name for the gateway" in invoke("ask", "chat", "Hi").stderr


def test_a_text_file_is_attached_as_text_whatever_its_ending(sim):
    names = "a.sql", "a.xml", "a.svg", "Dockerfile"
    for name in names:
        Path(name).write_text(name)
    assert invoke("ask", sim.endpoint("openai-chat"), *(f"--attach={name}" for name in names)).exit_code == 0
    assert sim.requests[0].body["messages"][0]["content"] == [
        {"type": "text", "text": name} for name in names
    ]


def test_a_user_with_no_login_name_is_asked_for_one(monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: {}["uid not found"])
    assert "--by NAME" in invoke("calls", "approve", "call_1").stderr


def test_an_answer_cannot_drive_a_terminal_and_is_piped_unchanged(sim):
    sim.default = "a\tb\x1b[2J"
    command = [sys.executable, "-m", "cameleer_llm", "ask", sim.endpoint("anthropic"), "Hi"]
    assert subprocess.check_output(command, stdin=subprocess.DEVNULL) == b"a\tb\x1b[2J\n"
    screen, terminal = pytest.importorskip("pty").openpty()
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=terminal, check=True)
    shown = os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)
    assert shown.startswith(b"a\tb\\x1b[2J")
