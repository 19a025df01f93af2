"""Each gateway under test, started in front of a provider's address, and serving the model `gpt-4.1`."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack

import uvloop

from benchmarks import load
from benchmarks.processes import ENVIRONMENT, PEERS, Process, free_port, scratch
from cameleer_llm.testing.simulator.apis import endpoint_uri

CAMELEER = [sys.executable, "-m", "cameleer_llm"]
MODEL = "gpt-4.1"
PRICES = {"input": 2.0, "output": 8.0}


def endpoint(api: str, url: str, **options: object) -> str:
    """`api` is one of the simulator's."""
    vendor = {"provider": "openai"} if api.startswith("openai") else {}
    return endpoint_uri(api, url, {"model": MODEL, "apiKey": "key"} | vendor | options)


def check_whole(reply: bytes) -> None:
    """For the floor, which changes nothing."""
    assert b"}" in reply[-100:], reply[-300:]


class Gateway:
    key = "sk-benchmarks-0123456789"

    def __init__(self, stack: ExitStack, upstream: str, **options) -> None:
        self.port, self.folder = free_port(), scratch(stack)
        self.warmed = set()
        command = self.command(upstream, **options)
        self.started = time.perf_counter()
        self.process = Process(stack, command, self.folder)
        self.process.wait_for(self.port)

    def command(self, upstream: str) -> list:
        raise NotImplementedError

    def requests(self, body: dict, path: str = "/v1/chat/completions"):
        return load.requests(path, self.key, {"model": MODEL} | body)

    def microseconds(self, path: str, body: dict, check: Callable[[bytes], None], seconds: float) -> float:
        """The server's CPU time for a request, one at a time. The first at a path is not timed."""
        request, replies = load.requests(path, self.key, body), []
        if path not in self.warmed:
            self.warmed.add(path)
            uvloop.run(load.saturate(self.port, request, check, 1, 0))
        began = self.process.cpu_seconds()
        uvloop.run(load.saturate(self.port, request, replies.append, 1, seconds))
        spent = self.process.cpu_seconds() - began
        for reply in replies:
            check(reply)
        return spent / len(replies) * 1e6


class Ours(Gateway):
    """As a team runs it: a key with a budget, on a SQLite store. Usage and metrics are always on."""

    def command(self, upstream, api="openai-chat", arguments=(), **options):
        (self.folder / "cameleer.toml").write_text(
            f'[models]\n"{MODEL}" = "{endpoint(api, upstream, **options)}"\n'
            f'[prices."{MODEL}"]\ninput = {PRICES["input"]}\noutput = {PRICES["output"]}\n'
        )
        self.key = self.cameleer("keys", "create", "team", "--budget", "1000000", "--tools", "*", "--admin")
        return [*CAMELEER, "run", "--port", self.port, *arguments]

    def cameleer(self, *arguments: str) -> str:
        command = [*CAMELEER, *arguments]
        return subprocess.check_output(
            command, cwd=self.folder, env=ENVIRONMENT, stderr=subprocess.DEVNULL, text=True
        ).strip()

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


class LiteLLM(Gateway):
    """With a master key alone, since its budgets need PostgreSQL."""

    def command(self, upstream, **settings):
        target = {"model": f"openai/{MODEL}", "api_base": f"{upstream}/v1", "api_key": "key"}
        config = {
            "model_list": [{"model_name": MODEL, "litellm_params": target}],
            "general_settings": {"master_key": self.key},
            "litellm_settings": {"telemetry": False} | settings,
        }
        (self.folder / "config.yaml").write_text(json.dumps(config))
        options = f"--config config.yaml --host 127.0.0.1 --port {self.port}"
        return [PEERS / "litellm/bin/litellm", *options.split()]


class Bare(Gateway):
    def command(self, upstream):
        return [sys.executable, "-m", "benchmarks.bare_server", self.port, upstream]
