"""Which files of a folder an endpoint wants, and in what order.

Paths are text here: a folder is listed again and again, and `Path` would be most of the cost.
"""

import asyncio
import os
import re
import stat
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cameleer_llm.components.file.folder import FileOptions, Move, inside
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.engine import Endpoint, Exchange


class File(NamedTuple):
    name: str
    """From the endpoint's folder."""
    path: str
    size: int
    modified: float

    def headers(self) -> dict[str, Any]:
        parent, only_name = os.path.split(self.path)
        return {
            "CamelFileName": self.name,
            "CamelFileNameOnly": only_name,
            "CamelFilePath": self.path,
            "CamelFileAbsolutePath": self.path,
            "CamelFileParent": parent,
            "CamelFileLength": self.size,
            "CamelFileLastModified": int(self.modified * 1000),
        }


class Listing:
    def __init__(self, endpoint: Endpoint, folder: Path, options: FileOptions, moves: list[Move]) -> None:
        self._folder, self._options = folder, options
        self._name_of = endpoint.template(options.file_name) if options.file_name else None
        self._is_wanted = _filter(options)
        self._orders = [_order(endpoint, each) for each in options.sort_by.split(";")]
        self._moved_to = [Path(os.path.normpath(move.folder)) for move in moves]
        if options.recursive and not (options.ant_exclude or options.ant_include or options.file_name):
            for move, target in zip(moves, self._moved_to, strict=True):
                if move.computes_folder and (target == folder or not _first_name(target)):
                    raise ConfigError(
                        "With recursive=true, files that are moved to a computed folder would be read again. "
                        "Start with a fixed folder, as in done/${date:now:yyyy}/${file:onlyname}, "
                        "or leave those folders out with antExclude."
                    )

    async def files(self, asker: Exchange) -> list[File]:
        name = self._name_of and await self._name_of(asker)
        return await asyncio.to_thread(self._scan, name)

    async def sort(self, files: list[File]) -> None:
        for key_of, is_reversed in reversed(self._orders):
            ranks = {file.name: await key_of(file) for file in files}
            files.sort(key=lambda file: ranks[file.name], reverse=is_reversed)

    def look_at(self, name: str, path: str) -> File | None:
        """None for what is gone, is no file, or is still being written."""
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError:  # One broken link must not hold up the rest of the folder.
            return None
        options = self._options
        rests = (
            options.read_lock == "none" or status.st_mtime < time.time() - options.read_lock_check_interval
        )
        return (
            File(name, path, status.st_size, status.st_mtime)
            if rests and stat.S_ISREG(status.st_mode)
            else None
        )

    def _scan(self, name: str | None) -> list[File]:
        folder = self._folder.resolve()
        if name is None:
            found: Iterable[tuple[str, str]] = self._walk(folder)
        else:
            path = inside(folder, name)
            found = [(path.relative_to(folder).as_posix(), str(path))]
        return [file for each in found if (file := self.look_at(*each))]

    def _walk(self, folder: Path) -> Iterator[tuple[str, str]]:
        # Files that have been moved away must not be found again.
        places = {(folder / target).resolve() for target in self._moved_to}
        # A relative one starts from each file's own folder, so it is known by its name at any depth.
        skipped = set(map(_first_name, self._moved_to))
        for parent, folders, names in os.walk(folder):
            folders[:] = [
                each
                for each in (folders if self._options.recursive else ())
                if each[0] != "." and each not in skipped and Path(parent, each) not in places
            ]
            below = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
            for name in names:
                if name[0] != "." and self._is_wanted(below, name):
                    yield below + name, f"{parent}{os.sep}{name}"


def _first_name(folder: Path) -> str:
    return next((part for part in folder.parts if part != ".."), "")


def _filter(options: FileOptions) -> Callable[[str, str], bool]:
    try:
        include, exclude = (re.compile(each, re.IGNORECASE) for each in (options.include, options.exclude))
    except re.error as error:
        raise ConfigError(
            f"'include' and 'exclude' are regular expressions, such as .*\\.json: {error}."
        ) from None
    endings = tuple(f".{each.lower()}" for each in options.include_ext) or ""
    other_endings = tuple(f".{each.lower()}" for each in options.exclude_ext)
    paths, other_paths = _ant_regex(options.ant_include or ["**"]), _ant_regex(options.ant_exclude)

    def is_wanted(below: str, name: str) -> bool:
        path, lower = below + name, name.lower()
        if exclude.fullmatch(name) or lower.endswith(other_endings) or other_paths.fullmatch(path):
            return False
        return bool(include.fullmatch(name) and lower.endswith(endings) and paths.fullmatch(path))

    return is_wanted


def _ant_regex(patterns: Iterable[str]) -> re.Pattern[str]:
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def translated(token: re.Match[str]) -> str:
        return wildcards.get(token[0], re.escape(token[0]))

    return re.compile("|".join(re.sub(r"\*\*/?|.", translated, each) for each in patterns))


def _order(endpoint: Endpoint, written: str) -> tuple[Callable[[File], Awaitable[str]], bool]:
    name = re.sub(r"^(reverse:|ignoreCase:)*", "", written.strip())
    text_of = endpoint.template(name if "${" in name else f"${{{name}}}")

    async def key_of(file: File) -> str:
        text = file.name if name == "file:name" else await text_of(Exchange(None, file.headers()))
        return text.zfill(20) if text.isdigit() else text.lower() if "ignoreCase:" in written else text

    return key_of, "reverse:" in written
