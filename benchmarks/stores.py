"""PostgreSQL and Redis, started as the tests start them. Each function gives the URL."""

from contextlib import ExitStack

import pytest

from benchmarks.rows import Skipped
from tests.servers import Postgres, Redis


def _start(stack: ExitStack, server: type, *settings: str) -> str:
    try:
        return stack.enter_context(server(*settings)).url
    except pytest.skip.Exception as missing:  # It is no Exception, and so would end the whole run.
        raise Skipped(missing.msg) from None


def start_postgres(stack: ExitStack) -> str:
    return _start(stack, Postgres, "fsync=on")


def start_redis(stack: ExitStack) -> str:
    return _start(stack, Redis)
