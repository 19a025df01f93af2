"""What the floors share: a bare session, finding and decoding each JSON value of a reply, and a synced commit."""

import struct
from collections.abc import AsyncIterator, Callable

import aiohttp
import msgspec

decode, encode = msgspec.json.decode, msgspec.json.encode


def session() -> aiohttp.ClientSession:
    """Without the cookies and the timer that aiohttp has by default."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None),
        headers={"Authorization": "Bearer key", "Content-Type": "application/json"},
    )


def _lines(data: bytes) -> tuple[list, bytes]:
    """Of server-sent events, or of a value on each line: the JSON texts, and the bytes that are left over."""
    *lines, rest = data.split(b"\n")
    return [text for line in lines if (text := line.removeprefix(b"data: "))[:1] == b"{"], rest


def _frames(data: bytes) -> tuple[list, bytes]:
    """Likewise, of Amazon's binary frames."""
    texts, used = [], 0
    while len(data) - used >= 8:
        length, headers = struct.unpack_from(">II", data, used)
        if used + length > len(data):
            break
        texts.append(data[used + 12 + headers : used + length - 4])
        used += length
    return texts, data[used:]


async def batches(response: aiohttp.ClientResponse) -> AsyncIterator[tuple[bytes, list]]:
    """Each network read of a reply in any provider's format, and the JSON texts that it completes."""
    if response.content_type == "application/json":
        data = await response.read()
        yield data, [data]
        return
    split, held, found = _frames if "amazon" in response.content_type else _lines, [], 0
    async for data in response.content.iter_any():
        held.append(data)
        texts = []
        if split is _frames or b"\n" in data:  # A long line is joined only once.
            texts, rest = split(b"".join(held))
            held = [rest] if rest else []
        found += len(texts)
        yield data, texts
    assert found and not held, "The floor did not read the whole stream."


async def decoding(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """Each network read, once its values have been decoded and dropped."""
    async for data, texts in batches(response):
        for text in texts:
            decode(text)
        yield data


async def read_all(response: aiohttp.ClientResponse) -> None:
    async for _ in decoding(response):
        pass


def synced_writer(url: str) -> Callable[[str], object]:
    """Gives a function that commits a text to that kind of store, and waits for the disk if there is one."""
    if url.startswith("postgresql"):
        import psycopg

        database, mark = psycopg.connect(url, autocommit=True), "%s"
    else:
        import sqlite3

        path = ":memory:" if url == "memory:" else "floor.db"
        database, mark = sqlite3.connect(path, isolation_level=None), "?"
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    database.execute("CREATE TABLE IF NOT EXISTS floor (text TEXT)")
    return lambda text: database.execute(f"INSERT INTO floor VALUES ({mark})", [text])
