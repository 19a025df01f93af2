"""Writing the body to a file."""

import asyncio
import os
import threading
import uuid
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from cameleer_llm.components.file.folder import Move, file_error, folder_and_options, inside, reporting
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.engine import Endpoint, Exchange, Processor
from cameleer_llm.engine.values import to_bytes, unescape

_appending = threading.Lock()


def produce(endpoint: Endpoint) -> Processor:
    folder, options = folder_and_options(endpoint, "Writing")
    name_of = endpoint.template(options.file_name or "${header.CamelFileName}")
    ending = unescape(options.append_chars)
    if (options.file_exist == "Move") != bool(options.move_existing):
        raise ConfigError("fileExist=Move and 'moveExisting' go together.")
    move_existing = Move(endpoint, options.move_existing) if options.move_existing else None

    def put(path: Path, mode: str, data: bytes) -> None:
        with path.open(mode) as file:
            with _appending if mode == "ab" else nullcontext():
                file.write(data)
                file.flush()
            if options.force_writes:
                os.fsync(file.fileno())

    def store(name: str, body: Any) -> Path:
        with reporting("write", folder / name):
            path, data = inside(folder, name), to_bytes(body) + ending.encode()
            if options.charset:
                data = data.decode("utf-8-sig").encode(options.charset)
            if options.auto_create:
                path.parent.mkdir(parents=True, exist_ok=True)
            if options.file_exist == "Append":
                put(path, "ab", data)
                return path
            hidden = path.with_name(f".{uuid.uuid4().hex}")  # So that no reader sees half a file.
            try:
                put(hidden, "xb", data)
                (os.link if options.file_exist in ("Fail", "Ignore") else os.replace)(hidden, path)
            except FileExistsError:
                if options.file_exist == "Fail":
                    raise
            finally:
                hidden.unlink(missing_ok=True)
            return path

    async def write(exchange: Exchange) -> None:
        body = await exchange.read_body()
        if body is None and not options.allow_null_body:
            raise file_error(f"Cannot write a null body to {folder}. Set allowNullBody for an empty file.")
        name = await name_of(exchange) or ("" if options.file_name else exchange.id)
        name = Path(name).name if options.flatten else name
        if move_existing is not None and await asyncio.to_thread(lambda: inside(folder, name).exists()):
            existing = exchange.snapshot()
            existing.headers.update(CamelFileName=name, CamelFileParent=str((folder / name).parent))
            await move_existing(folder / name, existing)
        exchange.headers["CamelFileNameProduced"] = str(await asyncio.to_thread(store, name, body))

    return write
