"""What reading and writing share: the options, and staying inside the folder."""

import asyncio
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Duration, Options, declared, plain_name
from cameleer_llm.engine import Endpoint, Exchange
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.values import check_charset


class FileOptions(Options, frozen=True):
    file_name: Annotated[
        str | None, "Simple text; else CamelFileName. When reading, the one file to take."
    ] = None
    charset: Annotated[str | None, "The files' encoding; by default their bytes are left as they are."] = None
    auto_create: Annotated[bool, "Make the folder if it is missing."] = True
    jail_starting_directory: Annotated[Literal["true"], "A file name can never leave the folder."] = "true"
    file_exist: Annotated[
        Literal["Override", "Append", "Fail", "Ignore", "Move"], "Writing: if the file is there."
    ] = "Override"
    move_existing: Annotated[str | None, "Writing: where Move puts it, as `move` does."] = None
    append_chars: Annotated[str, "Writing: added after the body; \\n is a line break."] = ""
    allow_null_body: Annotated[bool, "Writing: a null body gives an empty file."] = False
    flatten: Annotated[bool, "Writing: drop the folders from the file name."] = False
    force_writes: Annotated[bool, "Writing: sync to disk."] = True
    temp_prefix: Annotated[str, "Writing: accepted. A file always appears whole."] = "."
    initial_delay: Annotated[Duration, "Reading: before the first look."] = Duration(1)
    delay: Annotated[Duration, "Reading: between looks."] = Duration(0.5)
    repeat_count: Annotated[int, "Reading: how many looks; 0 is endless.", Meta(ge=0)] = 0
    recursive: Annotated[bool, "Reading: look in subfolders too."] = False
    include: Annotated[str, "Reading: a regular expression for the names to take."] = ".*"
    exclude: Annotated[str, "Reading: and one for those to leave."] = ""
    include_ext: Annotated[tuple[str, ...], "Reading: the extensions to take."] = ()
    exclude_ext: Annotated[tuple[str, ...], "Reading: and those to leave."] = ()
    ant_exclude: Annotated[tuple[str, ...], "Reading: wildcard patterns for the paths to leave."] = ()
    ant_include: Annotated[tuple[str, ...], "Reading: wildcard patterns for the paths to take."] = ()
    sort_by: Annotated[str, "Reading: such as file:modified or reverse:file:name; join several with ;."] = (
        "file:name"
    )
    max_messages_per_poll: Annotated[int, "Reading: files at one look; 0 is all.", Meta(ge=0)] = 0
    concurrent_consumers: Annotated[int, "Reading: files that are processed at once.", Meta(ge=1)] = 1
    read_lock: Annotated[Literal["none", "changed"], "Reading: `changed` waits until a file rests."] = "none"
    read_lock_check_interval: Annotated[Duration, "Reading: for this long."] = Duration(1)
    noop: Annotated[bool, "Reading: leave the file where it is."] = False
    idempotent: Annotated[bool | None, "Reading: take it once in each run; the default with noop."] = None
    delete: Annotated[bool, "Reading: delete it afterwards."] = False
    move: Annotated[str, "Reading: else move it to this folder, or to this path in Simple."] = ".camel"
    move_failed: Annotated[str | None, "Reading: the same, after a failure. Else it is tried again."] = None


def file_error(message: str, status: int = 500) -> RouteError:
    return RouteError("GenericFileOperationFailedException", message, status=status)


@contextmanager
def reporting(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise file_error(f"Cannot {action} {path}: {getattr(error, 'strerror', None) or error}.") from None


def _climbs(name: str) -> bool:
    return ".." in re.split(r"[/\\]", name)


def inside(folder: Path, name: str) -> Path:
    """The path of that name, with links followed. It is refused unless it lies below the folder.

    So is any `..`, which could lead from one tenant's subfolder to another's.
    """
    if (
        "\0" not in name
        and not _climbs(name)
        and folder.resolve() in (path := (folder / name).resolve()).parents
    ):
        return path
    raise file_error(f"The name {name[:80]!r} is not a file inside {folder}.", 400)


def folder_and_options(endpoint: Endpoint, use: Literal["Reading", "Writing"]) -> tuple[Path, FileOptions]:
    options = endpoint.options(FileOptions)
    other = "Writing" if use == "Reading" else "Reading"
    for name in endpoint.uri.options:
        if declared(FileOptions)[plain_name(name)].doc.startswith(f"{other}:"):
            raise ConfigError(f"The option '{name}' is for {other.lower()} files, not {use.lower()} them.")
    check_charset(options.charset)
    return Path(endpoint.required_path("file:FOLDER")).absolute(), options


class Move:
    """Where a file goes: into a folder, or to the path that Simple text gives. Both start from its own folder."""

    def __init__(self, endpoint: Endpoint, written: str) -> None:
        written = re.sub(r"\A\$(simple)?\{file:parent\}/", "", written)
        fixed, is_computed, _ = written.partition("${")
        self.folder = "".join(fixed.rpartition("/")[:2]) if is_computed else written
        name = written.removeprefix(self.folder) if is_computed else "${file:onlyname}"
        if _climbs(name) or "{file:parent}" in name:
            raise ConfigError(
                f"In '{written}', ${{file:parent}}/ and ../ can only come before any other ${{...}}."
            )
        self.computes_folder = "/" in name and not name.startswith(".")
        """Not counting a hidden one."""
        self._name_of = endpoint.template(name)

    async def __call__(self, path: Path, exchange: Exchange) -> Path:
        """The exchange's CamelFile* headers describe the file."""
        name = await self._name_of(exchange)

        def move() -> Path:
            with reporting("move", path):
                destination = inside(path.parent / self.folder, name)
                destination.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, destination)
                return destination

        return await asyncio.to_thread(move)
