"""The schema accepts what loads, and marks the usual slips. Editors read YAML 1.2, with types, as here."""

import json
import re
import textwrap
from pathlib import Path

import jsonschema_rs
import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML

from cameleer_llm import ConfigError, Runtime, route_schema
from cameleer_llm.cli import app

PROJECT = Path(__file__).parents[2]
VALIDATOR = jsonschema_rs.Draft7Validator(route_schema())


def faults(text):
    documents = YAML(typ="safe", pure=True).load_all(text)
    return [
        f"{fault.instance_path}: {fault.message}"
        for each in documents
        for fault in VALIDATOR.iter_errors(each)
    ]


def in_a_route(steps):
    return "- from:\n    uri: direct:in\n    steps:\n" + textwrap.indent(steps, "      ")


def test_it_is_a_schema_and_explains_options():
    schema = route_schema()
    jsonschema_rs.meta.validate(schema)
    level = schema["definitions"]["step.log"]["properties"]["loggingLevel"]
    assert (level["description"], level["default"]) == ("Its level.", "INFO")
    assert "WARN" in level["anyOf"][0]["enum"]


def test_our_routes_are_valid():
    files = [*PROJECT.glob("routes/**/*.yaml")]
    assert len(files) > 5
    assert {file.name: found for file in files if (found := faults(file.read_text("utf-8")))} == {}


def test_the_routes_in_the_docs_are_valid():
    pages = "\n".join(page.read_text("utf-8") for page in [PROJECT / "README.md", *PROJECT.glob("docs/*.md")])
    blocks = [
        each for each in re.findall(r"```yaml\n(.*?)```", pages, re.DOTALL) if re.search("(?m)^- ", each)
    ]
    assert len(blocks) >= 5
    assert {
        each: faults(in_a_route(each)) for each in blocks if faults(each) and faults(in_a_route(each))
    } == {}


def test_camels_routes_are_valid_if_they_load(shared, monkeypatch):
    checked = {}
    for folder in sorted(shared.glob("camel-routes/*/")):
        monkeypatch.chdir(folder)
        try:
            Runtime(".", store="memory:").load()
        except ConfigError:
            continue
        checked |= {file: faults(file.read_text("utf-8")) for file in folder.glob("*.yaml")}
    assert len(checked) >= 20
    assert {file: found for file, found in checked.items() if found} == {}


@pytest.mark.parametrize(
    ("right", "slip", "wrong"),
    [
        ("- setBody: {simple: hi}", "setBody", "setbody"),
        ("- setBody: {simple: hi}", "simple", "smple"),
        ("- setBody: {expression: {simple: hi}}", "simple", "groovy"),
        ("- setHeader: {name: a, constant: 1}", "name: a, ", ""),
        ("- setHeader:\n    name: a\n    constant: 1", "\n    ", "\n  "),
        ("- log: {message: hi, logging-level: warn}", "logging-level", "level"),
        ("- log: {message: hi, loggingLevel: warn}", "warn", "LOUD"),
        ("- split: {simple: '${body}', parallelProcessing: true, steps: [stop]}", "true", "maybe"),
        ("- split: {simple: '${body}', steps: [stop]}", "stop", "stpo"),
        ("- filter: {simple: '${body}', steps: [log: hi]}", "[log: hi]", "{log: hi}"),
        ("- choice: {when: [{simple: '${body}', steps: [log: hi]}]}", "log", "lgo"),
        ("- choice: {when: [{simple: '${body}', steps: []}], otherwise: {steps: []}}", "otherwise", "else"),
        ("- doTry: {steps: [stop], doCatch: [{exception: [ValueError], steps: []}]}", "exception", "except"),
        ("- marshal: {json: {prettyPrint: true}}", "prettyPrint", "prettyPrnt"),
        ("- to: {uri: 'seda:a', parameters: {size: '{{size:5}}'}}", "{{size:5}}", "many"),
        ("- to: {uri: 'seda:a', parameters: {timeout: 1m30s}}", "1m30s", "soon"),
        ("- to: {uri: 'llm:chat-completion', parameters: {provider: groq, model: m}}", "model", "modle"),
        ("- agent: {model: groq/m, maxTurns: 3}", "maxTurns", "maxTurn"),
        ("- log: {message: hi, disabled: false}", "false", "perhaps"),
        ("- onException: {exception: [ValueError], handled: {constant: true}}", "handled", "handle"),
    ],
)
def test_a_slip_is_marked_where_the_loader_refuses_it(right, slip, wrong, start, mistakes):
    start(right, real_models=True).load()
    assert faults(in_a_route(right)) == []
    assert mistakes(right.replace(slip, wrong), real_models=True)
    assert faults(in_a_route(right.replace(slip, wrong)))


@pytest.mark.parametrize(
    "text", ["route: {from: 'direct:a'}", "- rout: {}", "- route: {id: a}", "- rest: {get: [{path: /a}]}"]
)
def test_a_slip_at_the_top_is_marked(text):
    assert faults(text)


def test_the_command_prints_it_and_a_new_project_points_at_it():
    assert json.loads(CliRunner().invoke(app, ["schema"]).stdout) == route_schema()
    assert CliRunner().invoke(app, ["init"]).exit_code == 0
    text = Path("routes/app.camel.yaml").read_text()
    named = re.match(r"# yaml-language-server: \$schema=(\S+)", text)[1]
    assert json.loads(Path("routes", named).read_text()) == route_schema()
    assert faults(text) == []
