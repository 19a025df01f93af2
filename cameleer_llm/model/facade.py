import asyncio
import os
from collections.abc import Iterable
from typing import Any

from cameleer_llm.config import Config, load_config
from cameleer_llm.core.errors import invalid_request
from cameleer_llm.core.model_options import ModelOptions
from cameleer_llm.core.options import read_options
from cameleer_llm.core.output import output_for_schema
from cameleer_llm.core.reply import Embeddings, Reply
from cameleer_llm.core.request import EmbeddingRequest
from cameleer_llm.model.blocking import Closable, background_loop, blocking
from cameleer_llm.model.inputs import Conversation, Tools, build_request
from cameleer_llm.model.pipeline import Host, Pipeline
from cameleer_llm.model.streams import ModelStream, SyncModelStream
from cameleer_llm.providers.target import Endpoint, read_endpoint


class Model(Closable):
    """A model, named as `provider/model` or by an endpoint URI. Keywords are the URI's options in snake_case.

    A mistake in the name or an option raises ConfigError. Every failed call raises ModelError.
    """

    def __init__(
        self,
        name: str | Endpoint,
        /,
        *,
        config: Config | str | os.PathLike[str] | None = None,
        host: Host | None = None,
        **options: Any,
    ) -> None:
        endpoint = name if isinstance(name, Endpoint) else read_endpoint(name)
        self.pipeline = Pipeline(
            endpoint.under(read_options(ModelOptions, options, in_uri=False)),
            config if isinstance(config, Config) else load_config(config),
            host,
        )
        schema = self.pipeline.options.json_schema
        self.default_output = output_for_schema(schema, "camel_schema") if schema else None

    async def complete(
        self,
        /,
        messages: Conversation,
        *,
        system: str | None = None,
        tools: Tools | None = None,
        output: Any = None,
        scope: str = "",
        **options: Any,
    ) -> Reply:
        """One whole reply. `output` is a type or a JSON Schema; `options` are those of `CallOptions`.

        Calls with different `scope`s never share a cached or coalesced answer.
        """
        request = build_request(messages, system, tools, output, self.default_output, options, stream=False)
        request.scope = scope
        stream = await self.pipeline.chat.open(request)
        return stream.result or await stream.whole()

    def stream(
        self,
        messages: Conversation,
        *,
        system: str | None = None,
        tools: Tools | None = None,
        output: Any = None,
        scope: str = "",
        **options: Any,
    ) -> ModelStream:
        """The same call, streamed: `async with model.stream(...) as stream`."""
        request = build_request(messages, system, tools, output, self.default_output, options, stream=True)
        request.scope = scope
        return ModelStream(self.pipeline.chat, request)

    async def embed(
        self, texts: str | Iterable[str], *, dimensions: int | None = None, scope: str = ""
    ) -> Embeddings:
        """A vector for each text. However many there are, they go in batches that the provider takes."""
        texts = [texts] if isinstance(texts, str) else list(texts)
        for position, text in enumerate(texts):
            if not isinstance(text, str) or not text:
                raise invalid_request(f"texts[{position}] is {'empty' if text == '' else 'not text'}.")
        if not texts:
            return Embeddings([], charged=0.0)
        request = EmbeddingRequest(texts, dimensions, scope=scope)
        return await (await self.pipeline.embeddings.open(request)).whole()

    complete_sync = blocking(complete)
    embed_sync = blocking(embed)

    def stream_sync(self, messages: Conversation, **arguments: Any) -> SyncModelStream:
        return SyncModelStream(self.stream(messages, **arguments))

    def check_keys(self) -> None:
        """Raises ConfigError now for a key that is missing, a fallback's too, rather than when it is needed."""
        self.pipeline.check_keys()

    async def aclose(self) -> None:
        """Closes the connections that no other model uses. Optional: they also close when their loop ends."""
        await self.pipeline.aclose()
        if (loop := background_loop()) and loop is not asyncio.get_running_loop():
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.pipeline.aclose(), loop))

    def close(self) -> None:
        if background_loop():
            super().close()

    def __repr__(self) -> str:
        return f"Model({self.pipeline.targets[0].label!r})"
