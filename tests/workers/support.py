"""Real `cameleer run` processes, and a way to reach one worker of several."""

import asyncio
import os
import re
import signal
import sqlite3
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import aiohttp

from tests.engine.support import CAMELEER, until

PATIENCE = 90
PID_ROUTE = """
- beans: [{name: pid, type: whose.pid}]
- from: {uri: 'platform-http:/pid', steps: [to: 'bean:pid']}
"""


def write_routes(yaml=""):
    Path("whose.py").write_text("import os\n\ndef pid():\n    return str(os.getpid())\n")
    Path("r.yaml").write_text(PID_ROUTE + yaml)


def state_of(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    return None


def is_alive(pid):
    return state_of(pid) not in (None, "Z")


class Server:
    def __init__(self, process):
        self.process, self.log, self.clients, self.headers = process, "", [], {}
        self.reader = asyncio.create_task(self._read())

    async def _read(self):
        async for line in self.process.stderr:
            self.log += line.decode()

    async def logs(self, text, times=1):
        await until(lambda: self.log.count(text) >= times or self.reader.done(), PATIENCE)
        assert self.log.count(text) >= times, self.log

    async def ended(self):
        """The exit status, once no worker is left to write to the log."""
        await asyncio.wait_for(asyncio.shield(self.reader), PATIENCE)
        return await self.process.wait()

    @property
    def url(self):
        return re.search(r"Listening on (\S+)", self.log)[1]

    @property
    def pids(self):
        """Of the latest worker with each number."""
        return [int(pid) for pid in dict(re.findall(r"Worker (\d+) is ready \(pid (\d+)", self.log)).values()]

    async def client_of(self, pid):
        """A client with one connection, which is to that worker."""
        for _ in range(200):
            one = aiohttp.TCPConnector(limit=1)
            client = aiohttp.ClientSession(self.url, connector=one, headers=self.headers)
            if await (await client.get("/pid")).text() == str(pid):
                self.clients.append(client)
                return client
            await client.close()
        raise AssertionError(f"No connection reached worker {pid}")


@asynccontextmanager
async def launched(*arguments, **settings):
    process = await asyncio.create_subprocess_exec(
        *CAMELEER, "run", *arguments, stderr=asyncio.subprocess.PIPE, start_new_session=True, **settings
    )
    server = Server(process)
    try:
        yield server
    finally:
        for client in server.clients:
            await client.close()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await server.ended()


@asynccontextmanager
async def started(*arguments, **settings):
    async with launched("r.yaml", *arguments, **settings) as server:
        await server.logs("route(s)")
        yield server


async def pause(pid, store):
    """Stops it outside any transaction: one that is stopped inside holds up every writer to a SQLite file."""
    while True:
        os.kill(pid, signal.SIGSTOP)
        await until(lambda: state_of(pid) == "T")
        if not store.startswith("sqlite") or _can_write(store.removeprefix("sqlite:///")):
            return
        os.kill(pid, signal.SIGCONT)
        await asyncio.sleep(0.02)


def _can_write(file):
    with closing(sqlite3.connect(file, timeout=1)) as database, suppress(sqlite3.OperationalError):
        database.execute("BEGIN IMMEDIATE")
        return True
    return False
