"""The least that reading a reply takes, in any provider's format: finding each JSON value and decoding it."""

import sqlite3
import struct
from collections.abc import AsyncIterator, Callable

import aiohttp
import msgspec

decode, encode = msgspec.json.decode, msgspec.json.encode


def session() -> aiohttp.ClientSession:
    headers = {"Authorization": "Bearer key", "Content-Type": "application/json"}
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers)


async def batches(response: aiohttp.ClientResponse) -> AsyncIterator[tuple[bytes, list]]:
    """Each network read, and the JSON texts that it completes."""
    if response.content_type == "application/json":
        data = await response.read()
        yield data, [data]
        return
    rest = bytearray()
    async for data in response.content.iter_any():
        rest += data
        texts, used = [], 0
        if "amazon" in response.content_type:
            while len(rest) - used >= 8:
                length, headers = struct.unpack_from(">II", rest, used)
                if used + length > len(rest):
                    break
                texts.append(rest[used + 12 + headers : used + length - 4])
                used += length
        elif b"\n" in data:
            used = rest.rfind(b"\n") + 1
            lines = (line.removeprefix(b"data: ") for line in bytes(rest[:used]).split(b"\n"))
            texts = [line for line in lines if line[:1] == b"{"]
        del rest[:used]
        yield data, texts


def synced_writer(url: str) -> Callable[[str], object]:
    """Gives a function that commits a text to that kind of store, and waits for the disk if there is one."""
    if url.startswith("postgresql"):
        import psycopg

        database, mark = psycopg.connect(url, autocommit=True), "%s"
    else:
        database, mark = (
            sqlite3.connect(":memory:" if url == "memory:" else "floor.db", isolation_level=None),
            "?",
        )
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    database.execute("CREATE TABLE IF NOT EXISTS floor (text TEXT)")
    return lambda text: database.execute(f"INSERT INTO floor VALUES ({mark})", [text])
