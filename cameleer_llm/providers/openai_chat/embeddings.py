"""OpenAI's embeddings API."""

from array import array
from base64 import b64decode
from collections.abc import Sequence
from typing import Any

from cameleer_llm.core.messages import Json
from cameleer_llm.core.reply import Embeddings
from cameleer_llm.core.usage import Usage
from cameleer_llm.providers.codec import EmbeddingFormat, count, present
from cameleer_llm.providers.openai_chat.request import openai_url
from cameleer_llm.providers.target import Target


def encode(texts: Sequence[str], dimensions: int | None, target: Target) -> tuple[str, Json]:
    encoding = target.options.encoding_format or target.preset.embedding_encoding
    length = {target.preset.dimensions_field: dimensions}
    return openai_url(target, "embeddings"), present(
        model=target.model, input=texts, encoding_format=encoding, **length
    )


def decode(body: Json, target: Target) -> Embeddings:
    items = sorted(body["data"], key=lambda item: item.get("index") or 0)
    usage = body.get("usage")
    return Embeddings(
        [_vector(item["embedding"], target) for item in items],
        usage=Usage(count(usage, "prompt_tokens") or count(usage, "total_tokens")),
        model=body.get("model") or "",
    )


def _vector(embedding: Any, target: Target) -> Any:
    if isinstance(embedding, str) and target.preset.embedding_encoding == "base64_int8":
        return array("b", b64decode(embedding)).tolist()
    return embedding


EMBEDDINGS = EmbeddingFormat(encode, decode)
