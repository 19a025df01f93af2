"""Tries other models, in order, when one fails."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

from cameleer_llm.core.errors import Attempt, ModelError
from cameleer_llm.core.logs import logged
from cameleer_llm.core.request import is_allowed
from cameleer_llm.core.stream import C, Callee, R, Stream

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Fallback(Generic[C, R]):
    choices: Sequence[Callee[C, R]]
    names: Sequence[str]

    async def open(self, request: C) -> Stream[R]:
        failed: tuple[Attempt, ...] = ()
        choices = self.choices
        if allowed := request.allowed_models:
            others = zip(choices[1:], self.names[1:], strict=True)
            choices = [choices[0], *(choice for choice, name in others if is_allowed(name, allowed))]
        for position, choice in enumerate(choices, 1):
            try:
                stream = await choice.open(request)
                break
            except ModelError as error:  # Safe: the caller has seen nothing yet.
                failed = error.attempts = failed + error.attempts
                if position == len(choices):
                    raise
                log.warning("Falling back: %s", logged(failed[-1]))
        if failed:
            stream.came_after(failed)
        return stream
