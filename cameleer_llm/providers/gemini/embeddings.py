"""Embeddings on the Gemini API and on Vertex AI, which has a method for each generation of model."""

from collections.abc import Sequence

from cameleer_llm.core.messages import Json
from cameleer_llm.core.reply import Embeddings
from cameleer_llm.core.usage import Usage
from cameleer_llm.providers.codec import EmbeddingFormat, count, present
from cameleer_llm.providers.gemini.request import model_url
from cameleer_llm.providers.target import Target


def encode(texts: Sequence[str], dimensions: int | None, target: Target) -> tuple[str, Json]:
    config = present(outputDimensionality=dimensions)
    contents = [{"content": {"parts": [{"text": text}]}} for text in texts]
    if not target.preset.cloud:
        model = {"model": f"models/{target.model.removeprefix('models/')}"}
        return model_url(target, "batchEmbedContents"), {
            "requests": [model | each | config for each in contents]
        }
    if "gemini" not in target.model and "maas" not in target.model:
        instances = [{"content": text} for text in texts]
        return model_url(target, "predict"), present(instances=instances, parameters=config or None)
    requests = [each | present(embedContentConfig=config or None) for each in contents]
    if len(requests) == 1:
        return model_url(target, "embedContent"), requests[0]
    return model_url(target, "batchEmbedContents"), {"requests": requests}


def decode(body: Json, target: Target) -> Embeddings:
    if "predictions" in body:
        embeddings = [prediction["embeddings"] for prediction in body["predictions"]]
    else:
        embeddings = body.get("embeddings") or [body["embedding"]]
    tokens = count(body.get("usageMetadata"), "promptTokenCount") or sum(
        count(each.get("statistics"), "token_count") for each in embeddings
    )
    return Embeddings([each["values"] for each in embeddings], usage=Usage(tokens))


EMBEDDINGS = EmbeddingFormat(encode, decode)
