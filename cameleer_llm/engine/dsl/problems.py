"""The mistakes in route files, each with its file and line."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cameleer_llm.core.errors import ConfigError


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
