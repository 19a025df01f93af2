"""Ollama's own /api/embed."""

from collections.abc import Sequence

from cameleer_llm.core.messages import Json
from cameleer_llm.core.reply import Embeddings
from cameleer_llm.core.usage import Usage
from cameleer_llm.providers.codec import EmbeddingFormat, count, present
from cameleer_llm.providers.ollama.request import ollama_url
from cameleer_llm.providers.target import Target


def encode(texts: Sequence[str], dimensions: int | None, target: Target) -> tuple[str, Json]:
    # Ollama otherwise embeds only the start of a long text, without saying so.
    return ollama_url(target, "embed"), present(
        model=target.model, input=texts, dimensions=dimensions, truncate=False
    )


def decode(body: Json, target: Target) -> Embeddings:
    return Embeddings(
        body["embeddings"], usage=Usage(count(body, "prompt_eval_count")), model=body.get("model") or ""
    )


EMBEDDINGS = EmbeddingFormat(encode, decode)
