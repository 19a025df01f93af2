import re
from base64 import b64encode
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import msgspec

from cameleer_llm.core.errors import invalid_request
from cameleer_llm.core.history import lift_result_media, opened_by_user
from cameleer_llm.core.messages import (
    Document,
    Image,
    Json,
    Message,
    Part,
    Text,
    ToolCall,
    ToolResult,
    Unknown,
)
from cameleer_llm.core.model_options import ModelOptions
from cameleer_llm.core.request import ToolSpec, to_json
from cameleer_llm.providers.codec import Prompt, decode_json, present
from cameleer_llm.providers.effort import budget_for
from cameleer_llm.providers.media import Base64
from cameleer_llm.providers.schemas import gemini_schema
from cameleer_llm.providers.target import Target

# Google's own placeholder, for a call that another provider's model made.
_NO_SIGNATURE = b64encode(b"skip_thought_signature_validator").decode()
_MAX_REMEMBERED_BYTES = 16_000
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}


def model_url(target: Target, method: str) -> str:
    base_url = target.base_url.removesuffix("/openai")
    if not target.preset.cloud and not re.search(r"/v\d\w*$", base_url):
        base_url += "/v1beta"
    return f"{base_url}/models/{quote(target.model.removeprefix('models/'), safe='@')}:{method}"


def encode(prompt: Prompt, target: Target) -> Json:
    options = prompt.options
    messages, continuation = _split_continuation(prompt.conversation)
    tools = [{"functionDeclarations": list(map(_declaration, prompt.tools))}] if prompt.tools else []
    generation = present(
        maxOutputTokens=options.max_tokens,
        temperature=options.temperature,
        topP=options.top_p,
        stopSequences=options.stop or None,
        seed=options.seed,
        thinkingConfig=_thinking(options, target) or None,
        responseMimeType="application/json" if prompt.output or prompt.json_mode else None,
        responseJsonSchema=prompt.output and prompt.output.schema,
    )
    body = present(
        contents=_contents(opened_by_user(lift_result_media(messages)), target),
        tools=[*tools, *prompt.builtin_tools] or None,
        generationConfig=generation or None,
        continuationToken=continuation,
    )
    if system := prompt.system_text:
        body["systemInstruction"] = {"parts": [{"text": text} for text in system]}
    if tools and (choice := options.tool_choice):
        config = (
            {"mode": _MODES[choice]}
            if choice in _MODES
            else {"mode": "ANY", "allowedFunctionNames": [choice]}
        )
        body["toolConfig"] = {"functionCallingConfig": config}
    return body


def _split_continuation(messages: list[Message]) -> tuple[list[Message], str | None]:
    """A paused reply goes on from the original request and a token, not from its own text."""
    end = len(messages)
    while end and messages[end - 1].parts and _continuation_in(messages[end - 1].parts[-1]):
        end -= 1
    return messages[:end], _continuation_in(messages[-1].parts[-1]) if end < len(messages) else None


def _continuation_in(part: Part) -> str | None:
    return part.opaque.get("continuationToken") if isinstance(part, Unknown) and part.opaque else None


def _thinking(options: ModelOptions, target: Target) -> Json:
    effort, budget = options.reasoning_effort, options.thinking_budget
    if effort == "none":
        effort, budget = None, 0
    elif effort and not budget and target.preset.thinking == "budget":
        budget = budget_for(effort, options.max_tokens, target.preset.least_thinking)
    return present(
        thinkingLevel=None if effort is None or budget else "HIGH" if effort == "max" else effort.upper(),
        thinkingBudget=budget,
        includeThoughts=options.show_reasoning or None,
    )


def _declaration(tool: ToolSpec) -> Json:
    declared: Json = {"name": tool.name}
    if tool.description is not None:
        declared["description"] = tool.description
    if tool.parameters:
        written = to_json(tool.parameters)
        fit = _in_dialect if len(written) < _MAX_REMEMBERED_BYTES else _in_dialect.__wrapped__
        declared["parametersJsonSchema"] = fit(written)
    return declared


@lru_cache(maxsize=512)
def _in_dialect(schema: bytes) -> msgspec.Raw:
    """The same tools come with every turn, and rewriting them costs more than the rest of the call."""
    return msgspec.Raw(to_json(gemini_schema(decode_json(schema))))


class _Content(msgspec.Struct, gc=False):
    role: str
    parts: list[Any]


class _PlainText(msgspec.Struct, gc=False):
    text: str


def _contents(messages: Sequence[Message], target: Target) -> list[_Content]:
    """Neighbouring messages of one role are one turn."""
    contents: list[_Content] = []
    parts: list[Any] = []
    calls: list[ToolCall] = []
    # Each turn of results, which is put in order once it is whole, and the calls that it answers.
    answers: list[tuple[_Content, list[ToolCall]]] = []
    role = None
    for message in messages:
        if message.role != role:
            role, parts = message.role, []
            contents.append(_Content("model" if role == "assistant" else "user", parts))
            if role == "tool":
                answers.append((contents[-1], calls))
            calls = []
        if role == "tool":
            parts += message.parts
        elif len(message.parts) == 1 and type(only := message.parts[0]) is Text and not only.opaque:
            if only.text:
                parts.append(_PlainText(only.text))
        else:
            _add_parts(message, target, parts, calls)
    for turn, calls in answers:
        turn.parts = _responses(turn.parts, calls)
    return [content for content in contents if content.parts]


def _add_parts(message: Message, target: Target, parts: list[Json], calls: list[ToolCall]) -> None:
    needs_signature = message.issuer != target.issuer
    for part in message.parts:
        encoded = dict(part.opaque) if part.opaque else {}
        if isinstance(part, ToolCall):
            calls.append(part)
            encoded["functionCall"] = {"name": part.name, "args": part.arguments, **_given_id(part)}
            if needs_signature:
                encoded["thoughtSignature"], needs_signature = _NO_SIGNATURE, False
        elif isinstance(part, Text):
            if part.text or encoded:
                encoded["text"] = part.text
        elif isinstance(part, Image | Document):
            encoded |= _media(part)
        elif _continuation_in(part):
            continue
        if encoded:
            parts.append(encoded)


def _given_id(call: ToolCall) -> Json:
    """An id goes back only if Gemini gave it."""
    given: Json = call.opaque.get("functionCall", {}) if call.opaque else {}
    return given


def _responses(parts: list[Part], calls: list[ToolCall]) -> list[Json]:
    """Without ids, a response is matched to its call by name and order."""
    results = [part for part in parts if isinstance(part, ToolResult)]
    positions = {call.id: position for position, call in enumerate(calls)}
    try:
        results.sort(key=lambda result: positions[result.call_id])
    except KeyError as stray:
        raise invalid_request(
            f"The result for tool call '{stray.args[0]}' does not follow that call."
        ) from None
    responses = []
    for result in results:
        call = calls[positions[result.call_id]]
        # Always text: Gemini refuses a "$ref" key anywhere in a structured response.
        response = {"error" if result.is_error else "output": result.text}
        responses.append({"functionResponse": {"name": call.name, "response": response, **_given_id(call)}})
    return responses


def _media(media: Image | Document) -> Json:
    if not media.url:
        return {"inlineData": {"mimeType": media.media_type, "data": Base64(media)}}
    import mimetypes

    media_type = media.media_type or mimetypes.guess_type(media.url)[0] or "image/jpeg"
    return {"fileData": {"mimeType": media_type, "fileUri": media.url}}
