"""An embeddings call as a route step: one text gives a vector, and a list of texts a list of vectors."""

import math
from typing import Any

from cameleer_llm.components.models.endpoint import ModelEndpoint
from cameleer_llm.components.models.headers import report
from cameleer_llm.core.errors import invalid_request
from cameleer_llm.engine import Exchange
from cameleer_llm.engine.values import from_json, to_bytes, to_int, to_text


class Embed:
    def __init__(self, models: ModelEndpoint) -> None:
        self._models = models

    async def __call__(self, exchange: Exchange) -> None:
        body, headers = await exchange.read_body(), exchange.headers
        model = self._models.model(
            to_text(headers.get("CamelOpenAIEmbeddingModel")), "CamelOpenAIEmbeddingModel"
        )
        # An HTTP caller's JSON list means several texts.
        if (
            isinstance(body, str)
            and body.lstrip()[:1] == "["
            and "json" in to_text(headers.get("Content-Type"))
        ):
            body = from_json(body)
        several = isinstance(body, list | tuple)
        texts = [to_text(to_bytes(each)) for each in (body if several else [body])]
        dimensions = headers.get("CamelOpenAIEmbeddingDimensions")
        result = await model.embed(
            texts, dimensions=to_int(dimensions) if dimensions else None, scope=exchange.unit.root.caller
        )
        vectors, reference = result.vectors, headers.get("CamelOpenAIReferenceEmbedding")
        exchange.body = vectors if several else vectors[0]
        more = {
            "CamelOpenAIEmbeddingResponseModel": result.model,
            "CamelOpenAIEmbeddingCount": len(vectors),
            "CamelOpenAIEmbeddingVectorSize": len(vectors[0]) if vectors else None,
            "CamelOpenAIOriginalText": texts if several else texts[0],
            "CamelOpenAISimilarityScore": _cosine(reference, vectors[0]) if reference and vectors else None,
        }
        report(exchange, result, more)


def _cosine(reference: Any, vector: list[float]) -> float:
    if not isinstance(reference, list | tuple) or len(reference) != len(vector):
        raise invalid_request(f"CamelOpenAIReferenceEmbedding must be a list of {len(vector)} numbers.")
    product: float = sum(a * b for a, b in zip(reference, vector, strict=True))
    return product / (math.hypot(*reference) * math.hypot(*vector) or 1)
