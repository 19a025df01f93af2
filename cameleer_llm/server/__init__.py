"""The HTTP side: one ASGI application for a runtime, and the server that runs it."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cameleer_llm.server.app import create_app
    from cameleer_llm.server.listener import listening

__all__ = ["create_app", "listening"]


def __getattr__(name: str) -> object:
    # A command that needs only the gateway's catalog does not pay for importing uvicorn.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.listener"), name)
