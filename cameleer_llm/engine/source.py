"""Route files as trees of nodes that know their file and line, and the mistakes found in them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from json import detect_encoding
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.options import Options, declared, plain_name, read_options
from cameleer_llm.engine import camel_options

MAX_FILE_BYTES = 2 * 2**20
MAX_DEPTH = 150
MAX_NODES = 200_000
"""Counted with aliases expanded, and one more for each 100 characters of a text."""

OptionsT = TypeVar("OptionsT", bound=Options)


class Place(NamedTuple):
    file: Path
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Problem(ConfigError):
    def __init__(self, place: Place, message: str) -> None:
        super().__init__(f"{place}: {message}")
        self.place = place


class LoadError(ConfigError):
    """Every mistake that was found, one to a line."""

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


class Problems:
    """Collects mistakes, so that loading can go on and report them all at once."""

    UNKNOWN = "<missing placeholder>"
    """Stands for a text that could not be filled in. What follows from that is not reported as well."""

    def __init__(self) -> None:
        self._found: dict[str, Problem] = {}

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        """Records a ConfigError from the block, at this place unless it knows a better one."""
        try:
            yield
        except ConfigError as error:
            problem = error if isinstance(error, Problem) else Problem(place, str(error))
            if self.UNKNOWN not in str(problem):
                self._found[str(problem)] = problem

    def raise_any(self) -> None:
        if self._found:
            raise LoadError(sorted(self._found.values(), key=lambda problem: problem.place))


@dataclass(slots=True)
class Node:
    value: "str | list[Node] | dict[str, Node] | None"
    """Every scalar is text, as in Camel. None is a key with nothing after it."""
    place: Place
    name: str = ""
    """The key that it stands under."""
    quoted: bool = False
    size: int = 1
    depth: int = 1

    def problem(self, message: str) -> Problem:
        return Problem(self.place, message)

    def _expected(self, shape: str) -> Problem:
        return self.problem(f"Expected {shape}" + (f" under '{self.name}'." if self.name else " here."))

    @property
    def text(self) -> str:
        if isinstance(self.value, dict | list):
            raise self._expected("text (quote it if it starts with { or [)")
        return self.value or ""

    @property
    def entries(self) -> "dict[str, Node]":
        if isinstance(self.value, str | list):
            raise self._expected("keys and values")
        return self.value or {}

    @property
    def items(self) -> "list[Node]":
        if isinstance(self.value, str | dict):
            raise self._expected("a list, each item starting with '- ',")
        return self.value or []

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def __getitem__(self, key: str) -> "Node":
        """The child, or an empty node in its place."""
        return self.entries.get(key) or Node(None, self.place, key)

    def require(self, key: str) -> "Node":
        if key not in self:
            raise self.problem(f"'{self.name}' needs '{key}'.")
        return self[key]

    def only_entry(self) -> "Node":
        """The value of a map with one key, such as a step."""
        if isinstance(self.value, str):
            return Node(None, self.place, self.value)
        if not self.entries:
            raise self.problem("This list item is empty.")
        first, *others = self.entries.values()
        if others:
            stray = others[0]
            raise stray.problem(
                f"'{stray.name}' is level with '{first.name}'. Indent it, or start it with '- '."
            )
        return first

    def with_entries(self, *children: "Node") -> "Node":
        return replace(self, value=self.entries | {child.name: child for child in children})

    def spelled_out(self, key: str) -> "Node":
        """A bare string as the map that it is short for."""
        return replace(self, value={key: replace(self, name=key)}) if isinstance(self.value, str) else self

    def hoist(self, *names: str) -> "tuple[Node, list[Node]]":
        """Takes the clauses with these names out from among its `steps`, and from beside them."""
        steps, clauses = [], []
        for item in self["steps"].items:
            if isinstance(item.value, dict) and next(iter(item.value), None) in names:
                clauses.append(item.only_entry())
            else:
                steps.append(item)
        for name in filter(self.__contains__, names):
            listed = self[name].items if isinstance(self[name].value, list) else [self[name]]
            for each in listed:  # A routeConfiguration wraps each one in its name again.
                is_wrapped = isinstance(each.value, dict) and name in each
                clauses.append(each[name] if is_wrapped else replace(each, name=name))
        return replace(self["steps"], value=steps), clauses

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        return [child.plain() for child in self.value] if isinstance(self.value, list) else self.value

    def options(self, kind: type[OptionsT], problems: Problems, also: Iterable[str] = ()) -> OptionsT:
        """Reads the node's keys as options, apart from those that the caller reads itself."""
        known, others = declared(kind), {"id", "description", "note", *also}
        values: dict[str, Any] = {}
        entries = self.entries
        for key, child in list(entries.items()):
            with problems.at(child.place):
                if option := known.get(plain_name(key)):
                    # Under its usual spelling from here on, for a step that needs the node itself.
                    entries[option.uri_name] = entries.pop(key)
                    values |= read_options(kind, {key: child.plain()}, in_uri=True)
                elif key not in others:
                    camel_options.refuse_if_among(camel_options.OF_STEPS, key)
                    hint = suggest(key, [*(option.uri_name for option in known.values()), *others])
                    raise ConfigError(f"'{self.name}' does not support '{key}'. {hint}")
        for option in known.values():
            if option.default is msgspec.NODEFAULT and option.name not in values:
                raise self.problem(f"'{self.name}' needs a valid '{option.uri_name}'.")
        return kind(**values)

    def choose(self, kind: str, known: Mapping[str, object], unsupported: Iterable[str] = ()) -> None:
        """Insists that the node's name is a known one."""
        if self.name in unsupported:
            raise self.problem(f"Camel's '{self.name}' {kind} is not supported.")
        if self.name not in known:
            raise self.problem(f"Unknown {kind} '{self.name}'. {suggest(self.name, known)}")


def suggest_or(name: str, known: Iterable[str], advice: str) -> str:
    """The nearest known name, or the advice where a list of them all would not help."""
    nearest = suggest(name, known)
    return nearest if nearest.startswith("Did you mean") else advice


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
        return path.read_text(encoding=detect_encoding(path.read_bytes()))  # By its byte order mark.
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


def read_resource(name: str, folder: Path) -> str:
    """A relative path is looked for in the working directory, then beside the route file."""
    path = name.removeprefix("resource:").removeprefix("file://").removeprefix("file:")
    if path.startswith("classpath:"):
        path = path.removeprefix("classpath:").lstrip("/")
    if path.startswith(("http:", "https:", "ref:", "bean:")):
        raise ConfigError(
            f"A '{path.partition(':')[0]}:' resource is not supported. Use file: or classpath:."
        )
    for candidate in (Path(path), folder / path):
        if candidate.is_file():
            return read_text(candidate)
    raise ConfigError(f"There is no file '{path}' in the working directory or in {folder}.")


def read_yaml(file: Path) -> list[Node]:
    """The top-level items of every document in the file."""
    documents = Node([], Place(file, 1))
    open_nodes: list[tuple[Node, str | None]] = [(documents, None)]
    anchors: dict[str | None, Node] = {}
    try:
        for event in YAML(typ="safe", pure=True).parse(read_text(file)):
            place = Place(file, event.start_mark.line + 1)
            if isinstance(event, events.CollectionStartEvent):
                open_nodes.append((Node([], place), event.anchor))
                if len(open_nodes) > MAX_DEPTH:
                    raise Problem(place, f"The YAML is nested over {MAX_DEPTH} deep.")
                continue
            if isinstance(event, events.CollectionEndEvent):
                node, anchor = open_nodes.pop()
                if isinstance(event, events.MappingEndEvent):
                    node.value = _pair_up(node.items)
            elif isinstance(event, events.ScalarEvent):
                value = event.value if event.value or event.style else None
                node, anchor = Node(value, place, quoted=event.style in ("'", '"')), event.anchor
                node.size += len(event.value) // 100
            elif isinstance(event, events.AliasEvent):
                if event.anchor not in anchors:
                    raise Problem(
                        place, f"There is no anchor '{event.anchor}'. Quote text that starts with *."
                    )
                node, anchor = anchors[event.anchor], None
            else:
                continue
            anchors[anchor] = node
            _append(open_nodes[-1][0], node, place)
    except YAMLError as error:
        mark, why = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        hint = (
            "Check the indentation (plain spaces, no tabs), and quote text that holds ': ' or starts with {."
        )
        raise Problem(Place(file, mark.line + 1 if mark else 1), f"This is not YAML: {why}. {hint}") from None
    return [item for document in documents.items for item in document.items]


def _append(parent: Node, child: Node, place: Place) -> None:
    assert isinstance(parent.value, list)
    parent.value.append(child)
    parent.size += child.size
    parent.depth = max(parent.depth, child.depth + 1)
    if parent.size > MAX_NODES or parent.depth > MAX_DEPTH:
        raise Problem(place, f"With its aliases expanded, the YAML is over {MAX_NODES:,} nodes or too deep.")


def _pair_up(nodes: list[Node]) -> dict[str, Node]:
    entries: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, child in zip(nodes[::2], nodes[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.problem('A key must be text. Quote a value that starts with a placeholder: "{{name}}".')
        if key.value in entries:
            raise key.problem(f"'{key.value}' is given twice.")
        if key.value == "<<":
            for source in child.items if isinstance(child.value, list) else [child]:
                merged = source.entries | merged
        else:
            entries[key.value] = Node(child.value, key.place, key.value, child.quoted)
    return merged | entries
