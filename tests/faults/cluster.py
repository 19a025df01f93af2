"""Three real `cameleer run` processes, with the servers that they share."""

import asyncio
import os
import re
import shutil
import sys
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import aiohttp

from cameleer_llm.store import Store, access_keys
from cameleer_llm.store.access_keys import Grants
from cameleer_llm.testing import Simulator
from tests.faults.witnesses import CENTS_A_TOKEN, STALL_SECONDS, Backend
from tests.servers import Postgres, Redis, free_port

LEASE_SECONDS = 3
BUDGET_CENTS = {f"team-{number}": (30, 200)[number % 2] for number in range(500)}
"""A small budget is shared to the cent, and a large one in slices."""


async def until(ask, seconds=120):
    async with asyncio.timeout(seconds):
        while not await ask():
            await asyncio.sleep(0.1)


class Node:
    def __init__(self, folder, store, workers):
        self.store, self.workers, self.port = store, workers, free_port()
        self.url, self._folder, self.log = (
            f"http://127.0.0.1:{self.port}",
            folder,
            folder / f"{self.port}.log",
        )

    async def start(self):
        options = f"--port={self.port}", f"--store={self.store}", f"--workers={self.workers}"
        program = Path(sys.executable).with_name("cameleer")
        clean = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME", "LANG")}
        with self.log.open("ab") as log:
            self.process = await asyncio.create_subprocess_exec(
                program,
                "run",
                "shop.camel.yaml",
                *options,
                cwd=self._folder,
                env=clean,
                stdout=log,
                stderr=log,
            )
        await until(self._is_ready)

    async def _is_ready(self):
        assert self.process.returncode is None, self.log.read_text()[-2000:]
        try:
            async with aiohttp.request("GET", f"{self.url}/health") as reply:
                return reply.ok and len(self.pids()) == self.workers
        except aiohttp.ClientError:
            return False

    def pids(self):
        """Of the processes that serve."""
        if self.workers == 1:
            return [self.process.pid]
        ready = dict(re.findall(r"Worker (\d) is ready \(pid (\d+)\)", self.log.read_text()))
        return [int(pid) for pid in ready.values() if Path("/proc", pid).exists()]

    async def stop(self):
        if self.process.returncode is None:
            self.process.terminate()
        await self.process.wait()


class Cluster:
    """`postgresql` is three nodes, and `sqlite` three workers. `unshared` is a control that must fail every check:
    three nodes with a store each, no Redis and no fallback.
    """

    def __init__(self, kind, provider):
        self.kind, self.provider, self.backend = kind, provider, Backend()
        self.postgres = self.redis = None

    @asynccontextmanager
    async def running(self):
        async with AsyncExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            shutil.copytree(Path(__file__).with_name("app"), folder, dirs_exist_ok=True)
            store = f"sqlite:///{folder}/state.db"
            if self.kind == "postgresql":
                self.postgres = stack.enter_context(Postgres("fsync=on"))
                store = self.postgres.url
            if self.kind != "unshared":
                self.redis = stack.enter_context(Redis())
            simulator = stack.enter_context(Simulator())
            simulator.default = self.provider
            self._configure(folder, simulator, await stack.enter_async_context(self.backend.serving()))
            self.keys = await in_store(store, _make_keys)
            stores = [store] if self.kind == "sqlite" else [store] * 3
            if self.kind == "unshared":
                stores = [f"sqlite:///{shutil.copy(folder / 'state.db', folder / name)}" for name in "abc"]
            self.nodes = [Node(folder, each, 3 // len(stores)) for each in stores]
            for node in self.nodes:
                stack.push_async_callback(node.stop)
            await asyncio.gather(*(node.start() for node in self.nodes))
            yield self

    def _configure(self, folder, simulator, witness):
        def model(name, **options):
            return simulator.endpoint("openai-chat", name, **options)

        flaky = model("flaky", read_timeout=f"{STALL_SECONDS}s", max_retries=1, retry_delay="10ms")
        price = f"{{ input = 0, output = {CENTS_A_TOKEN * 10_000} }}"
        (folder / "cameleer.toml").write_text(f"""
            {f'cache = "{self.redis.url}"' if self.redis else ""}
            [prices]
            flaky = {price}
            healthy = {price}
            [models]
            healthy = "{model("healthy")}"
            cached = "{model("cached", response_cache="exact", coalesce=True)}"
            slow = "{model("slow", response_cache="exact", coalesce=True)}"
            main = {{ endpoints = ["{flaky}"], fallbacks = {[] if self.kind == "unshared" else ["healthy"]} }}
        """)
        (folder / "application.properties").write_text(f"""
            witness={witness}
            agent-model={model("healthy")}
            camel.agent.tools=probe
            camel.agent.lease={LEASE_SECONDS}s
            camel.saga.lease={LEASE_SECONDS}s
            camel.main.shutdownTimeout=5
        """)


def _make_keys(tx):
    grants = {name: Grants(budget=cents / 100) for name, cents in BUDGET_CENTS.items()}
    grants |= {
        "shop": Grants(tools=("shop", "probe")),
        "metered": Grants(budget=1e6, rpm=10**7, tpm=10**9, concurrency=10**4),
        "admin": Grants(admin=True),
    }
    return {name: access_keys.create(tx, name, each) for name, each in grants.items()}


async def in_store(url, query):
    store = Store(url)
    try:
        return await store.run(query)
    finally:
        await store.close()
