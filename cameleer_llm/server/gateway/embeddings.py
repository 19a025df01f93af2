"""/v1/embeddings."""

from typing import Annotated, Any, Literal

import msgspec

from cameleer_llm.core.reply import Embeddings
from cameleer_llm.core.request import EmbeddingRequest
from cameleer_llm.providers.target import Target
from cameleer_llm.server.gateway.clients.refusal import Refusal

MAX_INPUTS = 100_000


class AskedEmbeddings(msgspec.Struct):
    model: str
    input: str | Annotated[list[Any], msgspec.Meta(min_length=1, max_length=MAX_INPUTS)]
    dimensions: Annotated[int, msgspec.Meta(ge=1)] | None = None
    encoding_format: Literal["float", "base64"] | None = None

    def request(self, target: Target | None) -> EmbeddingRequest:
        given = self.input
        texts: list[Any] = [given] if isinstance(given, str) or isinstance(given[0], int) else given
        for position, text in enumerate(texts):
            is_tokens = isinstance(text, list) and all(type(token) is int for token in text)
            if not text or not (isinstance(text, str) or is_tokens):
                raise Refusal(400, f"input[{position}] is empty, or neither text nor tokens.", param="input")
            if is_tokens and not (target and target.api.startswith("openai")):
                raise Refusal(
                    400, "input: only OpenAI's API takes tokens. Send this model text.", param="input"
                )
        return EmbeddingRequest(texts, self.dimensions, self.encoding_format == "base64")

    def whole(self, result: Embeddings) -> bytes:
        vectors: list[Any] = result.packed or result.vectors
        data = [
            {"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(vectors)
        ]
        usage = {"prompt_tokens": result.usage.input_tokens, "total_tokens": result.usage.input_tokens}
        return msgspec.json.encode({"object": "list", "data": data, "model": result.model, "usage": usage})


def read_embeddings(body: bytes) -> tuple[AskedEmbeddings, list[str]]:
    """The request, and the fields that it has and we do not pass on."""
    try:
        fields = msgspec.json.decode(body, type=dict[str, Any])
        return msgspec.convert(fields, AskedEmbeddings), [*fields.keys() - AskedEmbeddings.__struct_fields__]
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The body does not fit: {error}.") from None
