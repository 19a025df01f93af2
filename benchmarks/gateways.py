"""Each gateway under test, started in front of a provider's address, and serving the model `gpt-4.1`."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import uvloop

from benchmarks import inputs, load
from benchmarks.clients import tensorzero_config
from benchmarks.processes import ENVIRONMENT, ISOLATED, PEERS, Process, cpu_seconds, free_port, scratch
from benchmarks.rows import Skipped
from cameleer_llm.testing.simulator.apis import endpoint_uri

CAMELEER = [sys.executable, "-m", "cameleer_llm"]
MODEL = "gpt-4.1"
LISTED = {"openai-chat": MODEL, "anthropic": "claude-opus-5"}
"""By API, a model in the price list, which takes memory and time to load. For the rest, the config has a price."""


def endpoint(api: str, url: str, **options: object) -> str:
    """`api` is one of the simulator's."""
    vendor = {"provider": "openai"} if api.startswith("openai") else {}
    return endpoint_uri(api, url, {"model": MODEL, "apiKey": "key"} | vendor | options)


class Gateway:
    key, model = "sk-benchmarks-0123456789", MODEL
    format, path = "chat", "/v1/chat/completions"
    warm_seconds = 0.3
    """Of load, before it is timed."""

    def __init__(self, stack: ExitStack, upstream: str, variables: dict | None = None, **options) -> None:
        self.port, self.folder = free_port(), scratch(stack)
        self.variables, self.headers, self.is_warm = dict(variables or {}), {}, False
        command = self.command(upstream, **options)
        self.started = time.perf_counter()
        self.process = Process(stack, command, self.folder, variables=self.variables)
        self.wait()

    def command(self, upstream: str) -> list:
        """May also write files in the folder, and add to the process's variables and the requests' headers."""
        raise NotImplementedError

    def wait(self) -> None:
        self.process.wait_for(self.port)

    def requests(self, body: dict):
        """`body` is in the format of Chat Completions."""
        return load.requests(self.path, self.key, {"model": self.model} | body, self.headers)

    def check_account(self, calls: int) -> None:
        """That what should have handled these calls did."""

    def microseconds(
        self, path: str, body: dict, check: Callable[[bytes], None], seconds: float, headers=None
    ) -> float:
        """The server's CPU time for a request, one at a time."""
        request, replies = load.requests(path, self.key, body, headers), []
        # One untimed request finds room for the large buffers. A stream has none, and takes long.
        if not (self.is_warm and body.get("stream")):
            uvloop.run(load.saturate(self.port, request, check, 1, 0 if self.is_warm else self.warm_seconds))
            self.is_warm = True
        began = self.process.cpu_seconds()
        uvloop.run(load.saturate(self.port, request, replies.append, 1, seconds))
        spent = self.process.cpu_seconds() - began
        for reply in replies:
            check(reply)
        return spent / len(replies) * 1e6


class Ours(Gateway):
    """As a team runs it: a key with a budget, on a SQLite store. Usage and metrics are always on."""

    def command(self, upstream, api="openai-chat", arguments=(), **options):
        uri = endpoint(api, upstream, model=LISTED.get(api, MODEL), **options)
        prices = "" if api in LISTED else f'[prices."{MODEL}"]\ninput = 2.0\noutput = 8.0\n'
        (self.folder / "cameleer.toml").write_text(f'[models]\n"{MODEL}" = "{uri}"\n{prices}')
        self.key = self.cameleer("keys", "create", "team", "--budget", "1000000", "--tools", "*", "--admin")
        return [*CAMELEER, "run", "--port", self.port, *arguments]

    def cameleer(self, *arguments: str) -> str:
        command = [*CAMELEER, *arguments]
        return subprocess.check_output(
            command, cwd=self.folder, env=ENVIRONMENT, stderr=subprocess.DEVNULL, text=True
        ).strip()

    def check_account(self, calls):
        assert self.counter("provider_calls") == calls, "Not every call was accounted for."

    def counter(self, name: str) -> float:
        exposition = load.fetch(self.port, "/metrics", {"x-api-key": self.key})[0].decode()
        return sum(map(float, re.findall(rf"^cameleer_{name}_total\S* (\S+)$", exposition, re.M)))


class Smg(Gateway):
    def command(self, upstream):
        options = (
            f"--backend openai --worker-urls {upstream} --host 127.0.0.1 --port {self.port} "
            f"--prometheus-host 127.0.0.1 --prometheus-port {free_port()} --history-backend none "
            "--log-level error --disable-health-check"
        )
        return [PEERS / "libraries/bin/smg", "launch", *options.split()]


class TensorZero(Gateway):
    """The HTTP server inside its Python package, with Python idle. The server alone comes as a container."""

    model, path = "tensorzero::model_name::mock", "/openai/v1/chat/completions"
    SCRIPT = """
import pathlib, signal, tensorzero

stores = dict(clickhouse_url=None, postgres_url=None, valkey_url=None)
server = tensorzero._start_http_gateway(config_file="tensorzero.toml", async_setup=False, **stores)
pathlib.Path("url").write_text(server.base_url)
signal.pause()
"""

    def command(self, upstream):
        (self.folder / "tensorzero.toml").write_text(tensorzero_config(upstream))
        (self.folder / "url").touch()
        return [PEERS / "libraries/bin/python", "-c", self.SCRIPT]

    def wait(self):
        """It chooses its own port."""
        self.port = urlsplit(self.process.wait_until((self.folder / "url").read_text)).port


def need_namespace() -> None:
    if ISOLATED not in os.environ:
        raise Skipped("It listens on every interface, so it runs only in a network namespace.")


class Ferro(Gateway):
    """With a master key, and with its rate limit and its log of requests off."""

    def command(self, upstream):
        need_namespace()
        config = {"strategy": {"mode": "single"}, "targets": [{"virtual_key": "openai"}]}
        (self.folder / "config.json").write_text(json.dumps(config))
        self.variables |= {
            "GATEWAY_CONFIG": "config.json",
            "PORT": str(self.port),
            "MASTER_KEY": self.key,
            "OPENAI_API_KEY": "key",
            "OPENAI_BASE_URL": f"{upstream}/v1",
            "RATE_LIMIT_RPS": "0",
            "LOG_LEVEL": "error",
        }
        return [PEERS / "ferro/bin/ferrogw", "serve"]


class Portkey(Gateway):
    warm_seconds = 5  # Node.js takes as long to compile it, and it is then twice as fast.

    def command(self, upstream):
        need_namespace()
        script = PEERS / "portkey/node_modules/@portkey-ai/gateway/build/start-server.js"
        if not (script.exists() and shutil.which("node")):
            raise Skipped("It needs Node.js and npm.")
        self.variables["NODE_ENV"] = "production"
        self.headers = {"x-portkey-provider": "openai", "x-portkey-custom-host": f"{upstream}/v1"}
        return ["node", script, f"--port={self.port}", "--headless"]


class LiteLLM(Gateway):
    """With a master key alone, since its budgets need PostgreSQL."""

    def target(self, upstream):
        return {"model": f"openai/{MODEL}", "api_base": f"{upstream}/v1"}

    def command(self, upstream, **settings):
        config = {
            "model_list": [
                {"model_name": MODEL, "litellm_params": self.target(upstream) | {"api_key": "key"}}
            ],
            "general_settings": {"master_key": self.key},
            "litellm_settings": settings,
        }
        (self.folder / "config.yaml").write_text(json.dumps(config))
        self.variables |= {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
        options = f"--config config.yaml --host 127.0.0.1 --port {self.port}"
        return [PEERS / "litellm/bin/litellm", *options.split()]


class LiteLLMRust(LiteLLM):
    """A Rust process in front of the Python one. It answers only Messages itself, and only from a like provider."""

    format, path = "messages", "/v1/messages"

    def target(self, upstream):
        return {"model": "anthropic/claude-opus-5", "api_base": upstream}

    def command(self, upstream):
        self.variables["LITELLM_RUST_FIRST"] = "1"
        return super().command(upstream)

    def wait(self):
        super().wait()
        self.cpu_at_start = {pid: cpu_seconds(pid) for pid in self.process.family()}

    def requests(self, body):
        tools = {"tools": inputs.anthropic_tools(body["tools"])} if "tools" in body else {}
        return super().requests(body | tools | {"max_tokens": 1024})

    def check_account(self, calls):
        """What Rust does not admit, it passes to Python without a word."""
        used = {pid: cpu_seconds(pid) - before for pid, before in self.cpu_at_start.items()}
        busiest = Path(f"/proc/{max(used, key=used.get)}/comm").read_text().strip()
        assert busiest == "litellm-gateway", f"The calls were served by {busiest}."


class Bare(Gateway):
    def command(self, upstream):
        return [sys.executable, "-m", "benchmarks.bare_server", self.port, upstream]
