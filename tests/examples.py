"""Runs the code in a page of the docs, in the working directory.

A block whose first line is a comment with a file's name, or whose fence names one, is saved under that name.
"""

import ast
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml import YAML

from cameleer_llm import Runtime
from cameleer_llm.cli import app
from cameleer_llm.engine.compiler import STEPS
from cameleer_llm.server.gateway.catalog import Catalog

ADDRESS = "http://127.0.0.1:8080"
# What needs another server, a vendor's key, or a value of the reader's in place of a word in capitals.
NOT_FOR_HERE = re.compile(
    rf"(?!{ADDRESS})\b\w+://|--host|\.\.\.|^cameleer (ask|batch) '?(?!simulator/)[\w-]+/| [A-Z]{{3,}}( |$)"
)
RUNNABLE = re.compile(r"(\w+=\$\()?(cameleer|cd|cat|curl) ")
SHELL = """set -e
curl() { command curl --silent --show-error --fail-with-body "$@"; }
cameleer() {
    [ "$1" = run ] || { command cameleer "$@"; return; }
    if [ -n "$server" ]; then kill $server; wait $server; fi
    "$(type -P cameleer)" "$@" --port $PORT >>server.log 2>&1 &
    server=$!
    until curl http://127.0.0.1:$PORT/health >/dev/null 2>&1; do kill -0 $server; sleep 0.05; done
}
"""
PYTHON = """
import ast, asyncio, sys
from cameleer_llm import Runtime
names = {"__name__": "__main__", "Runtime": Runtime}
def finish(result):
    if asyncio.iscoroutine(result):
        asyncio.run(result)
for source in sys.argv[1:]:
    finish(eval(compile(source, "<example>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names))
for name, test in names.items():
    if name.startswith("test_") and not test.__code__.co_argcount:
        finish(test())
"""


class Block(NamedTuple):
    language: str
    file: str | None
    text: str


def blocks_in(markdown):
    for language, named, text in re.findall(r"^```(\w*) ?(.*)\n((?s:.*?))^```$", markdown, re.MULTILINE):
        comment = re.match(r"# ([\w/.-]+\.\w+)\n", text)
        yield Block(language, named or (comment and comment[1]), text)


def run_examples(markdown):
    blocks = list(blocks_in(markdown))
    for block in blocks:
        if block.language not in ("python", "sh", "text", "jsonl"):
            LOADERS[block.language](block.text)
        if block.file:
            Path(block.file).parent.mkdir(parents=True, exist_ok=True)
            Path(block.file).write_text(block.text)
    has_outside_settings = any(block.file and "://" in block.text for block in blocks)
    run_python([block.text for block in blocks if block.language == "python"], has_outside_settings)
    run_shell([block.text for block in blocks if block.language == "sh"], has_outside_settings)


def load_yaml(text):
    """Routes, or steps, under the page's latest config. What is not a list is another program's."""
    if not isinstance(items := YAML(typ="safe").load(text), list):
        return
    if next(iter(items[0])) in STEPS:
        text = json.dumps([{"from": {"uri": "direct:example", "steps": items}}])
    Path("example.yaml").write_text(text)
    Runtime("example.yaml", config=next(Path().glob("example.toml"), None), store="memory:").load()


def load_toml(text):
    if "project" not in tomllib.loads(text):
        Path("example.toml").write_text(text)
        settings = {"llm.endpoint": "llm:?provider=simulator&model=demo", "camel.agent.tools": ""}
        mocks = {"direct:*": print}
        Catalog(Runtime(config="example.toml", store="memory:", properties=settings, mocks=mocks))


def load_properties(text):
    folder = Path("example")
    folder.mkdir(exist_ok=True)
    (folder / "application.properties").write_text(text)
    (folder / "none.yaml").write_text("[]")
    Runtime(folder, store="memory:").load()


LOADERS = {"yaml": load_yaml, "toml": load_toml, "properties": load_properties, "json": json.loads}


def run_python(sources, has_outside_settings):
    """A page's blocks run as one program. Of one that needs another server, only the imports run."""
    runnable = [
        imports_in(source)
        if has_outside_settings or re.search(r"McpServer\(|(postgresql|redis)://", source)
        else source
        for source in sources
    ]
    if runnable:
        done = subprocess.run([sys.executable, "-c", PYTHON, *runnable], capture_output=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, b""), done.stderr.decode()


def imports_in(source):
    statements = ast.parse(source).body
    return "\n".join(
        ast.unparse(each) for each in statements if isinstance(each, ast.Import | ast.ImportFrom)
    )


def run_shell(sources, has_outside_settings):
    """Every cameleer command must parse. Those that need only this machine run, and curl after cameleer run."""
    script = []
    for source in sources:
        is_serving = False
        for line in source.replace("\\\n", "").splitlines():
            line = re.sub(r"(^|\s+)# .*", "", line).removesuffix(" &")
            for arguments in re.findall(r"(?:^|[ (])cameleer ((?:'.*?'|\".*?\"|[^|>)&;])*)", line):
                check_command(shlex.split(arguments))
            if RUNNABLE.match(line) and not NOT_FOR_HERE.search(line) and not has_outside_settings:
                is_serving |= bool(re.search(r"cameleer run\b", line))
                if is_serving or not line.startswith("curl"):
                    script.append(line.replace(":8080", ":$PORT"))
    if script:
        run_in_bash(script)


def check_command(arguments):
    command = app
    while hasattr(command, "commands") and arguments and not arguments[0].startswith("-"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    context = command.context_class(command, **command.context_settings)
    _, extra, _ = command.make_parser(context).parse_args(arguments)
    assert not extra, f"Unexpected arguments: {extra}"


def run_in_bash(lines):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with subprocess.Popen(
        ["bash", "-c", "\n".join([SHELL, *lines])],
        env=os.environ | {"PATH": path, "PORT": str(port)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as shell:
        try:
            errors = shell.communicate(timeout=120)[1].decode()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # Its server too.
    assert shell.returncode == 0, "\n".join([*lines, errors])
