"""What a running engine adds to its models: their calls are charged to the key that asked."""

from cameleer_llm.accounts.books import Books
from cameleer_llm.accounts.hits import Hits
from cameleer_llm.accounts.meter import Meter
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.model.pipeline import Host


class Hosting:
    def __init__(self, engine: Engine) -> None:
        self.books = Books(engine.store)
        self.via = f"1.1 cameleer-{engine.workers.server_id}"
        """Sent with every call, so that one that comes back to any of this server's workers is known."""
        self._prices = engine.config.prices
        engine.on_stop(self.books.close)

    def host(self) -> Host:
        return Host(
            {"Via": self.via},
            lambda provider, target: Meter(provider, target, self.books, self._prices),
            lambda inner: Hits(inner, self.books),
        )
