"""A message's headers, each with where it came from."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Literal

Origin = Literal["route", "outside", "path"]
"""A path parameter is from outside too, but nothing else from there replaces it."""


class Headers(MutableMapping[str, Any]):
    """Names ignore case. Assigning a header, also by `update`, vouches for it: it becomes the route's own,
    and so goes to back ends. What a caller, a back end or a model has sent must come in by `receive`.
    """

    __slots__ = ("_entries",)

    def __init__(self, own: Mapping[str, Any] | None = None) -> None:
        self._entries: dict[str, tuple[str, Any, Origin]] = (
            {name.lower(): (str(name), value, "route") for name, value in own.items()} if own else {}
        )

    def __getitem__(self, name: str) -> Any:
        return self._entries[name.lower()][1]

    def __setitem__(self, name: str, value: Any) -> None:
        self._entries[name.lower()] = name, value, "route"

    def __delitem__(self, name: str) -> None:
        del self._entries[name.lower()]

    def __contains__(self, name: object) -> bool:
        return str(name).lower() in self._entries

    def __iter__(self) -> Iterator[str]:
        return (entry[0] for entry in self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(dict(self))

    def get(self, name: str, default: Any = None) -> Any:
        entry = self._entries.get(name.lower())  # The inherited one is slow for a missing name.
        return entry[1] if entry else default

    def copy(self) -> "Headers":
        copy = Headers()
        copy._entries = self._entries.copy()
        return copy

    def is_own(self, name: str) -> bool:
        entry = self._entries.get(name.lower())
        return entry is not None and entry[2] == "route"

    def receive(self, headers: Iterable[tuple[str, Any]], origin: Origin = "outside") -> None:
        for name, value in headers:
            held = self._entries.get(name.lower())
            if held is None or held[2] == "outside":
                self._entries[name.lower()] = name, value, origin

    def revalue(self, name: str, value: Any) -> None:
        """Changes the value of a header, if it is there, without vouching for it."""
        if held := self._entries.get(name.lower()):
            self._entries[name.lower()] = held[0], value, held[2]
