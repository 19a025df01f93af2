"""Route files as trees of nodes that know their file and line."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import msgspec

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.options import Options, declared, plain_name, read_options
from cameleer_llm.engine.dsl import camel_options
from cameleer_llm.engine.dsl.problems import Place, Problem, Problems

OptionsT = TypeVar("OptionsT", bound=Options)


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

    def choose(self, kind: str, known: Collection[str], unsupported: Iterable[str] = ()) -> None:
        """Insists that the node's name is a known one."""
        if self.name in unsupported:
            raise self.problem(f"Camel's '{self.name}' {kind} is not supported.")
        if self.name not in known:
            raise self.problem(f"Unknown {kind} '{self.name}'. {suggest(self.name, known)}")
