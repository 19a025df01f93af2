"""Wraps providers in policies, outermost first: cache, coalesce, fallback, retry, meter."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from cameleer_llm.config import Config
from cameleer_llm.core.errors import ConfigError, ModelError
from cameleer_llm.core.reply import Embeddings, Reply
from cameleer_llm.core.request import EmbeddingRequest, NativeRequest, Request
from cameleer_llm.core.stream import C, Callee, R
from cameleer_llm.model.fingerprint import Fingerprint, has_fingerprint
from cameleer_llm.model.spans import AttemptSpan, CallSpan
from cameleer_llm.model.targets import targets_of
from cameleer_llm.policies.batches import Batches
from cameleer_llm.policies.cache import Cache
from cameleer_llm.policies.coalesce import Coalesce
from cameleer_llm.policies.fallback import Fallback
from cameleer_llm.policies.retry import MAX_RETRY_AFTER_SECONDS, Retry
from cameleer_llm.providers.presets import Presets
from cameleer_llm.providers.provider import ChatProvider, EmbeddingProvider, Provider
from cameleer_llm.providers.target import Endpoint, Target

if TYPE_CHECKING:
    from cameleer_llm.policies.outages import OptionalRedis


class Host(NamedTuple):
    """What a server adds to the models that it calls."""

    headers: dict[str, str]
    meter: Callable[[Callee[Any, Any], Target], Callee[Any, Any]]
    """Wraps each provider, inside the retries."""
    count_hits: Callable[[Callee[Any, Any]], Callee[Any, Any]]
    """Wraps the cache and coalescing."""

    def with_headers(self, target: Target) -> Target:
        return replace(target, preset=replace(target.preset, headers=target.preset.headers | self.headers))


class Pipeline:
    def __init__(self, endpoint: Endpoint, config: Config, host: Host | None = None) -> None:
        self.endpoint, self._config, self._host = endpoint, config, host
        self._as_written = targets_of(endpoint, Presets(config.providers, config.is_trusted))
        """Without the host's headers, which differ from one process to the next."""
        self.targets = [host.with_headers(each) if host else each for each in self._as_written]
        first = self.targets[0]
        self.options = first.options
        chat = [ChatProvider(each, config.prices, None if each is first else first) for each in self.targets]
        self.count_tokens = chat[0].count_tokens
        self._providers: list[Provider] = [*chat]
        self._has_hits = self.options.coalesce or self.options.response_cache == "exact"
        self._redis = self._redis_for(config)
        choices = [self._retrying(provider, provider.target) for provider in chat]
        self.chat: Callee[Request | NativeRequest, Reply] = self._around(choices, Reply, chat)

    @cached_property
    def embeddings(self) -> Callee[EmbeddingRequest, Embeddings]:
        def in_batches(provider: EmbeddingProvider) -> Batches:
            retrying, preset = self._retrying(provider, provider.target), provider.target.preset
            return Batches(retrying, preset.embedding_batch, preset.embedding_batch_tokens)

        providers = [EmbeddingProvider(target, self._config.prices) for target in self.targets]
        self._providers += providers
        return self._around([*map(in_batches, providers)], Embeddings, providers)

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
        if self._host and self._has_hits:
            callee = self._host.count_hits(callee)
        return CallSpan(callee, self.targets[0])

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
