"""Simple's ${file:...} functions, which read the headers of a message that came from a file."""

from collections.abc import Callable
from pathlib import PurePath

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.engine.languages.scanning import Compute
from cameleer_llm.engine.values import to_text

_NAME_PARTS: dict[str, Callable[[str], str]] = {
    "name": lambda name: name,
    "name.ext": lambda name: PurePath(name).name.partition(".")[2],
    "ext": lambda name: PurePath(name).name.partition(".")[2],
    "name.ext.single": lambda name: PurePath(name).suffix[1:],
    "name.noext": lambda name: name.removesuffix("".join(PurePath(name).suffixes)),
    "name.noext.single": lambda name: name.removesuffix(PurePath(name).suffix),
    "onlyname": lambda name: PurePath(name).name,
    "onlyname.noext": lambda name: PurePath(name).name.partition(".")[0],
    "onlyname.noext.single": lambda name: PurePath(name).stem,
}
_HEADERS = {
    "size": "CamelFileLength",
    "length": "CamelFileLength",
    "modified": "CamelFileLastModified",
    "parent": "CamelFileParent",
    "path": "CamelFilePath",
    "absolute.path": "CamelFileAbsolutePath",
}


def file_function(part: str) -> Compute:
    if part in _HEADERS:
        return lambda exchange: exchange.headers.get(_HEADERS[part])
    if part not in _NAME_PARTS:
        raise ConfigError(f"Unknown function 'file:{part}'. {suggest(part, [*_NAME_PARTS, *_HEADERS])}")
    cut = _NAME_PARTS[part]
    return lambda exchange: (name := exchange.headers.get("CamelFileName")) and cut(to_text(name))
