"""What a running engine adds to its models: their calls are charged to the key that asked."""

from collections.abc import Callable
from typing import Any

from cameleer_llm.accounts.books import Books
from cameleer_llm.accounts.hits import Hits
from cameleer_llm.accounts.meter import Meter
from cameleer_llm.accounts.tariff import Tariff
from cameleer_llm.core.stream import Callee
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.model.pipeline import Host
from cameleer_llm.providers.target import Target


class Hosting:
    def __init__(self, engine: Engine) -> None:
        self.books = Books(engine.store)
        self.via = f"1.1 cameleer-{engine.workers.server_id}"
        """Sent with every call, so that one that comes back to any of this server's workers is known."""
        self._prices = engine.config.prices
        self.around_meter: Callable[[Callee[Any, Any], Target], Callee[Any, Any]] = lambda meter, _: meter
        """One more policy for each provider. Set it before the routes load."""
        engine.on_stop(self.books.close)

    def host(self) -> Host:
        return Host(
            {"Via": self.via},
            lambda provider, target: self.around_meter(
                Meter(provider, Tariff(target, self._prices), self.books), target
            ),
            lambda inner: Hits(inner, self.books),
        )
