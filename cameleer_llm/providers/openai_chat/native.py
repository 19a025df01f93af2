"""Fits a client's own Chat Completions body to a vendor's quirks."""

from collections.abc import Sequence

import msgspec

from cameleer_llm.core.messages import Json
from cameleer_llm.core.request import NativeRequest
from cameleer_llm.providers.codec import ACKNOWLEDGEMENT, decode_json, with_extra_fields, with_model
from cameleer_llm.providers.presets import Preset
from cameleer_llm.providers.target import Target

_NULL = msgspec.Raw(b"null")


def pass_through(fields: Json, request: NativeRequest, target: Target) -> Json:
    body, preset = with_model(fields, request, target), target.preset
    for name, ours in (
        ("max_tokens", preset.max_tokens_field),
        ("max_completion_tokens", preset.max_tokens_field),
        ("seed", preset.seed_field),
    ):
        if name != ours and name in body and (value := body.pop(name)) != _NULL:
            body[ours] = value
    if isinstance(messages := body.get("messages"), msgspec.Raw) and _may_not_fit(
        request.outline.roles, preset
    ):
        body["messages"] = _fitted(decode_json(messages), preset)
    if request.stream and preset.stream_options:
        return with_extra_fields(body, {"stream_options.include_usage": True})
    body.pop("stream_options", None)
    return body


def _may_not_fit(roles: Sequence[object], preset: Preset) -> bool:
    minds_calls = preset.tool_turn_fields or preset.foreign_call_fields or not preset.user_after_result
    return bool(minds_calls and "tool" in roles) or (not preset.developer_role and "developer" in roles)


def _fitted(messages: list[Json], preset: Preset) -> list[Json]:
    fitted: list[Json] = []
    for message in messages:
        role = message.get("role")
        if role == "developer" and not preset.developer_role:
            message["role"] = "system"
        elif role == "user" and not preset.user_after_result and fitted and fitted[-1].get("role") == "tool":
            fitted.append({"role": "assistant", "content": ACKNOWLEDGEMENT})
        elif calls := message.get("tool_calls"):  # Many clients do not echo a vendor's own fields.
            calls[0] = preset.foreign_call_fields | calls[0]
            message = preset.tool_turn_fields | message
        fitted.append(message)
    return fitted
