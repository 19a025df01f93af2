"""From the model name in a request to what answers it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cachetools import LRUCache

from cameleer_llm.components.models.hosting import Hosting
from cameleer_llm.config import ModelGroup
from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.reply import Embeddings, Reply
from cameleer_llm.core.request import EmbeddingRequest
from cameleer_llm.core.stream import C, Callee, R
from cameleer_llm.core.uri import parse_uri
from cameleer_llm.model.pipeline import Pipeline
from cameleer_llm.policies.balance import Balance
from cameleer_llm.policies.fallback import Fallback
from cameleer_llm.policies.retry import Retry
from cameleer_llm.providers.presets import Presets
from cameleer_llm.providers.target import OPERATIONS, Endpoint, Target, as_uri, read_endpoint
from cameleer_llm.runtime import Runtime
from cameleer_llm.server.gateway.clients.refusal import Refusal
from cameleer_llm.server.gateway.route_model import RouteModel

MAX_NAMED_BY_CLIENTS = 500
# A client names a model, and never a URI or an option.
_PROVIDER_AND_MODEL = re.compile(r"([\w.-]{1,64})/(?!.*\.\.)[\w.:@/+=,~\[\]-]{1,300}", re.ASCII)


@dataclass(frozen=True)
class Served:
    """One name's endpoints, without the names that it falls back to."""

    pipelines: list[Pipeline]
    route: RouteModel | None = None
    retries: int = 0

    @cached_property
    def chat(self) -> Callee[Any, Reply]:
        return self.route or self._balanced([pipeline.chat for pipeline in self.pipelines])

    @cached_property
    def embeddings(self) -> Callee[EmbeddingRequest, Embeddings]:
        if self.route:
            raise Refusal(400, "This model is a route, and has no embeddings.", param="model")
        return self._balanced([pipeline.embeddings for pipeline in self.pipelines])

    def _balanced(self, endpoints: list[Callee[C, R]]) -> Callee[C, R]:
        if len(endpoints) == 1:
            return endpoints[0]
        # Another endpoint is tried at once. Only when all have failed is there a wait.
        return Retry(Balance(endpoints), self.retries, self.pipelines[0].options.retry_delay)


class Entry:
    def __init__(self, chain: dict[str, Served]) -> None:
        self._chain = chain
        self.first = next(iter(chain.values()))
        self.has_several = len(chain) > 1 or sum(len(each.targets) for each in self.first.pipelines) > 1
        self.has_route = any(served.route for served in chain.values())

    @cached_property
    def chat(self) -> Callee[Any, Reply]:
        return self._with_fallbacks([served.chat for served in self._chain.values()])

    @cached_property
    def embeddings(self) -> Callee[EmbeddingRequest, Embeddings]:
        return self._with_fallbacks([served.embeddings for served in self._chain.values()])

    @property
    def target(self) -> Target | None:
        return self.first.pipelines[0].targets[0] if self.first.pipelines else None

    def _with_fallbacks(self, choices: list[Callee[C, R]]) -> Callee[C, R]:
        return choices[0] if len(choices) == 1 else Fallback(choices, list(self._chain))


class Catalog:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._config = runtime, runtime.engine.config
        hosting = runtime.engine.shared(Hosting)
        hosting.books.counts_everyone = True
        self._host = hosting.host()
        self._providers = set(Presets(self._config.providers).names()) - {"custom"}
        self._served: dict[str, Served] = {}
        self._by_clients: LRUCache[str, Entry] = LRUCache(MAX_NAMED_BY_CLIENTS)
        self.named: dict[str, Entry] = {}
        for name in self._config.models:
            try:
                self.named[name] = Entry({each: self._serve(each) for each in self._chain(name, ())})
            except ConfigError as error:
                raise ConfigError(f"The model '{name}' in the config: {error}") from None

    def find(self, name: str) -> Entry:
        if entry := self.named.get(name) or self._by_clients.get(name):
            return entry
        short = _PROVIDER_AND_MODEL.fullmatch(name)
        if short is None or short[1] not in self._providers:
            raise LookupError(name)
        try:
            entry = self._by_clients[name] = Entry({name: Served([self._pipeline(read_endpoint(name))])})
        except ConfigError as error:
            raise Refusal(
                404, f"The gateway is not set up for {short[1]}. {error}", code="model_not_found"
            ) from None
        return entry

    def not_found(self, name: str, visible: list[str]) -> Refusal:
        provider, slash, model = name[:200].partition("/")
        candidates = [
            *visible,
            *(f"{each}/{model}" for each in self._providers if slash and "?" not in model),
        ]
        hint = suggest(name[:200], candidates) if candidates else ""
        hint = hint if hint.startswith("Did") or not slash else suggest(provider, self._providers)
        shown = name[:200].partition("?")[0]
        message = f"There is no model '{shown}'. {hint} Name one from /v1/models, or provider/model."
        return Refusal(404, " ".join(message.split()), code="model_not_found", param="model")

    def _chain(self, name: str, above: tuple[str, ...]) -> Iterator[str]:
        yield name
        group = self._config.models.get(name)
        for fallback in group.fallbacks if isinstance(group, ModelGroup) else ():
            if fallback not in self._config.models and not _PROVIDER_AND_MODEL.fullmatch(fallback):
                shown = fallback.partition("?")[0]
                raise ConfigError(
                    f"Its fallback '{shown}' is not a model's name. {suggest(shown, self._config.models)}"
                )
            if fallback not in (*above, name):  # Two models may stand in for each other.
                yield from self._chain(fallback, (*above, name))

    def _serve(self, name: str) -> Served:
        if name not in self._served:
            written = self._config.models.get(name, name)
            expand = self._runtime.engine.properties.expand
            names = [
                expand(each, in_uri=True) or ""
                for each in ([written] if isinstance(written, str) else written.endpoints)
            ]
            self._served[name] = self._build(names, name)
        return self._served[name]

    def _build(self, names: list[str], alias: str) -> Served:
        if len(names) == 1 and ":" in names[0] and parse_uri(as_uri(names[0])).scheme not in OPERATIONS:
            return Served([], RouteModel(alias, self._runtime, names[0]))
        endpoints = [read_endpoint(name) for name in names]
        if len(endpoints) == 1:
            return Served([self._pipeline(endpoints[0])])
        once = [self._pipeline(endpoint.under({"max_retries": 0})) for endpoint in endpoints]
        return Served(once, retries=endpoints[0].options.get("max_retries", 2))

    def _pipeline(self, endpoint: Endpoint) -> Pipeline:
        return Pipeline(endpoint, self._config, self._host)

    def check_keys(self) -> None:
        for served in self._served.values():
            for pipeline in served.pipelines:
                pipeline.check_keys()

    async def aclose(self) -> None:
        for served in (*self._served.values(), *(entry.first for entry in self._by_clients.values())):
            for pipeline in served.pipelines:
                await pipeline.aclose()
