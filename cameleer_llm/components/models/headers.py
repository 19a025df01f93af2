"""What a model call reports in the message's headers."""

from collections.abc import Mapping

from cameleer_llm.components.models.endpoint import RouteModelOptions
from cameleer_llm.core.reply import Reply, Result
from cameleer_llm.core.usage import Usage
from cameleer_llm.engine import Exchange


def report(exchange: Exchange, result: Result, more: Mapping[str, object]) -> None:
    usage = result.usage
    common = {
        "CamelOpenAIPromptTokens": usage.input_tokens,
        "CamelOpenAICompletionTokens": usage.output_tokens,
        "CamelOpenAITotalTokens": usage.total_tokens,
        "CamelAiProvider": result.provider,
        "CamelAiSource": result.source,
    }
    set_headers(exchange, {**common, **spending(usage, result.cost), **more})


def spending(usage: Usage, cost: float | None) -> dict[str, object]:
    """Of one call, or of a whole run."""
    return {
        "CamelAiCacheReadTokens": usage.cache_read_tokens or None,
        "CamelAiCacheWriteTokens": usage.cache_write_tokens or None,
        "CamelAiCost": cost,
    }


def set_headers(exchange: Exchange, headers: Mapping[str, object]) -> None:
    for name, value in headers.items():
        if value is None:
            exchange.headers.pop(name, None)  # An earlier call's value must not pass for this one's.
        else:
            exchange.set_header(name, value)


def report_reply(exchange: Exchange, reply: Reply, options: RouteModelOptions, thought: str) -> None:
    raw = reply.raw
    blocks = (
        block for part in reply.message.parts if part.opaque for block in part.opaque.get("content") or ()
    )
    annotations = [
        each for block in blocks if isinstance(block, dict) for each in block.get("annotations") or ()
    ]
    message = raw["choices"][0]["message"] if "choices" in raw else {}
    copied = {
        header: message.get(field, raw.get(field))
        for field, header in options.additional_response_header.items()
    }
    headers = {
        "CamelOpenAIResponseModel": reply.model,
        "CamelOpenAIResponseId": reply.id,
        "CamelOpenAIResponseStatus": raw.get("status"),
        "CamelOpenAIResponseAnnotations": annotations or None,
        "CamelOpenAIFinishReason": reply.finish,
        "CamelOpenAIReasoningContent": reply.reasoning or None,
        "CamelOpenAIThinkingContent": thought or None,
    }
    report(exchange, reply, headers | copied)
    if options.store_full_response:
        exchange.properties["CamelOpenAIResponse"] = raw
