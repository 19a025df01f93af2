"""The `routes` fixture, which pytest finds by itself once cameleer-llm is installed.

async def test_spam_is_dropped(routes):
    routes.mock("llm:*", "spam")
    inbox = routes.mock("file:inbox")
    async with routes.run("routes/triage.camel.yaml") as runtime:
        await runtime.send("direct:mail", "Buy now!")
    assert inbox.bodies == []
"""

from os import PathLike
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from cameleer_llm.components.mock import Mock
    from cameleer_llm.runtime import Runtime


class Routes:
    def __init__(self) -> None:
        self._mocks: dict[str, Mock] = {}

    def mock(self, pattern: str, *replies: Any) -> "Mock":
        """Stands in for the endpoints whose scheme:path fits the pattern. Call it before `run`.

        Each reply is a body, an exception to raise, or a function of the exchange. The last one repeats.
        """
        from cameleer_llm.components.mock import Mock

        self._mocks[pattern] = Mock(*replies)
        return self._mocks[pattern]

    def run(self, *paths: str | PathLike[str], real_models: bool = False, **settings: Any) -> "Runtime":
        """A Runtime with the mocks and a store in memory. Calling a model that is not mocked is an error."""
        from cameleer_llm.components import MODEL_SCHEMES
        from cameleer_llm.components.mock import Mock
        from cameleer_llm.runtime import Runtime

        mocks = dict(self._mocks)
        for scheme in () if real_models else MODEL_SCHEMES:
            hint = f'A model was called. Add routes.mock("{scheme}:*", reply), or pass real_models=True.'
            mocks.setdefault(f"{scheme}:*", Mock(AssertionError(hint)))
        settings.setdefault("store", "memory:")
        return Runtime(*paths, mocks=mocks, **settings)


@pytest.fixture
def routes() -> Routes:
    """Runs route files with mocked endpoints and no model."""
    return Routes()
