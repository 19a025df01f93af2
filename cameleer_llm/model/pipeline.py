"""Wraps providers in policies, outermost first: cache, coalesce, fallback, retry."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from cameleer_llm.config import Config
from cameleer_llm.core.errors import ConfigError, ModelError
from cameleer_llm.core.model_options import ReliabilityOptions
from cameleer_llm.core.reply import Embeddings, Reply
from cameleer_llm.core.request import EmbeddingRequest, NativeRequest, Request
from cameleer_llm.core.stream import C, Callee, R
from cameleer_llm.model.fingerprint import Fingerprint, has_fingerprint
from cameleer_llm.model.spans import AttemptSpan, CallSpan
from cameleer_llm.policies.batches import Batches
from cameleer_llm.policies.cache import Cache
from cameleer_llm.policies.coalesce import Coalesce
from cameleer_llm.policies.fallback import Fallback
from cameleer_llm.policies.retry import MAX_RETRY_AFTER_SECONDS, Retry
from cameleer_llm.providers.presets import Presets
from cameleer_llm.providers.provider import ChatProvider, EmbeddingProvider, Provider
from cameleer_llm.providers.target import Endpoint, Target, read_endpoint, resolve

if TYPE_CHECKING:
    from cameleer_llm.policies.outages import OptionalRedis

MAX_FALLBACKS = 16

# Never a key, an address or a header; nor what only one API would understand.
_INHERITED = set(ReliabilityOptions.__struct_fields__) - {"additional_body_property"} | {"json_schema"}
_STARTS_A_MODEL = re.compile(r"[\w.-]+[:/]\S")


class Host(NamedTuple):
    """What a server adds to the models that it calls."""

    headers: dict[str, str]
    meter: Callable[[Callee[Any, Any], Target], Callee[Any, Any]]
    """Wraps each provider, inside the retries."""
    count_hits: Callable[[Callee[Any, Any]], Callee[Any, Any]]
    """Wraps the cache and coalescing."""


class Pipeline:
    def __init__(self, endpoint: Endpoint, config: Config, host: Host | None = None) -> None:
        self.endpoint, self._config, self._host = endpoint, config, host
        presets = Presets(config.providers, config.is_trusted)
        self.targets = list(islice(_with_fallbacks(endpoint, presets), MAX_FALLBACKS + 2))
        if len(self.targets) > MAX_FALLBACKS + 1:
            raise ConfigError(f"A model may have at most {MAX_FALLBACKS} fallbacks.")
        self._as_written = self.targets  # The host's headers differ from one process to the next.
        if host:
            presets_in_use = (
                replace(each.preset, headers=each.preset.headers | host.headers) for each in self.targets
            )
            self.targets = [
                replace(each, preset=preset)
                for each, preset in zip(self.targets, presets_in_use, strict=True)
            ]
        self.options = self.targets[0].options
        first = self.targets[0]
        chat = [ChatProvider(each, config.prices, None if each is first else first) for each in self.targets]
        self.count_tokens = chat[0].count_tokens
        self._providers: list[Provider] = [*chat]
        self._has_hits = self.options.coalesce or self.options.response_cache == "exact"
        self._redis = self._redis_for(config)
        self.chat: Callee[Request | NativeRequest, Reply] = self._around(
            [self._retrying(provider, provider.target) for provider in chat], Reply, chat
        )
        self.chat = CallSpan(self.chat, first)

    @cached_property
    def embeddings(self) -> Callee[EmbeddingRequest, Embeddings]:
        choices, providers = [], []
        for target in self.targets:
            provider, preset = EmbeddingProvider(target, self._config.prices), target.preset
            providers.append(provider)
            choices.append(
                Batches(
                    self._retrying(provider, target), preset.embedding_batch, preset.embedding_batch_tokens
                )
            )
        self._providers += providers
        return CallSpan(self._around(choices, Embeddings, providers), self.targets[0])

    def _retrying(self, provider: Callee[C, R], target: Target) -> Callee[C, R]:
        options = target.options
        longest_wait = min(options.request_timeout or MAX_RETRY_AFTER_SECONDS, MAX_RETRY_AFTER_SECONDS)
        metered = self._host.meter(provider, target) if self._host else provider
        return Retry(AttemptSpan(metered, target), options.max_retries, options.retry_delay, longest_wait)

    def _redis_for(self, config: Config) -> "OptionalRedis | None":
        if not (self._has_hits and all(map(has_fingerprint, self.targets)) and (url := config.cache_url)):
            return None
        from cameleer_llm.policies.outages import OptionalRedis

        return OptionalRedis(url)

    def _around(
        self, choices: Sequence[Callee[C, R]], kind: type[R], providers: Sequence[Provider]
    ) -> Callee[C, R]:
        callee = choices[0] if len(choices) == 1 else Fallback(choices, [each.label for each in self.targets])
        options = self.options
        if self._redis:
            from cameleer_llm.policies.shared import Shared

            shared = Shared(callee, kind, options, self._redis, Fingerprint(self._as_written, providers))
            # Callers in one process share its one place in Redis, and get their chunks as they come.
            callee = Coalesce(shared, shared.is_followed) if options.coalesce else shared
        else:
            if options.coalesce:
                callee = Coalesce(callee)
            if options.response_cache == "exact":
                callee = Cache(callee, kind, options.response_cache_size, options.response_cache_ttl)
        return self._host.count_hits(callee) if self._host and self._has_hits else callee

    def check_keys(self) -> None:
        for provider in self._providers:
            try:
                provider.upstream.credentials  # noqa: B018
            except ModelError as error:
                raise ConfigError(f"{provider.target.label}: {error}") from None

    async def aclose(self) -> None:
        for provider in self._providers:
            await provider.upstream.aclose()
        if self._redis:
            await self._redis.aclose()


def _with_fallbacks(endpoint: Endpoint, presets: Presets) -> Iterator[Target]:
    yield _resolve(endpoint.under({"fallback_models": None}), presets)  # They may hold keys.
    inherited = {name: value for name, value in endpoint.options.items() if name in _INHERITED}
    given = endpoint.options.get("fallback_models") or ()
    listed = (
        _split(given) if isinstance(given, str) else given if isinstance(given, list | tuple) else [given]
    )
    for position, model in enumerate(listed, 1):
        try:
            fallback = model.pipeline.endpoint if hasattr(model, "pipeline") else read_endpoint(model)
            yield from _with_fallbacks(fallback.over(inherited), presets)
        except ConfigError as error:
            raise ConfigError(f"Fallback {position}: {error}") from None


def _split(text: str) -> list[str]:
    """On the commas between models, but not on those inside one's own options."""
    names: list[str] = []
    for piece in text.split(","):
        if names and "?" in names[-1] and not _STARTS_A_MODEL.match(piece.strip()):
            names[-1] += f",{piece}"
        elif piece.strip():
            names.append(piece)
    return names


def _resolve(endpoint: Endpoint, presets: Presets) -> Target:
    if endpoint.options.get("provider") != "simulator" or endpoint.options.get("base_url"):
        return resolve(endpoint, presets)
    # Given as the preset's own address, it is never proxied.
    target = resolve(endpoint.under({"base_url": f"{_simulator_url()}/v1"}), presets)
    return replace(target, options=replace(target.options, base_url=None))


@cache
def _simulator_url() -> str:
    from cameleer_llm.testing import Simulator

    simulator = Simulator()
    simulator.start()
    return simulator.url
