"""Fits a gateway client's request to a provider of another format, and notes what it goes without."""

import hashlib
from collections.abc import Container
from functools import lru_cache

from msgspec.structs import replace

from cameleer_llm.core.request import NativeRequest, Request
from cameleer_llm.providers.codec import WireFormat
from cameleer_llm.providers.effort import effort_for
from cameleer_llm.providers.hints import HINTS
from cameleer_llm.providers.target import Target


def translated(
    native: NativeRequest, target: Target, wire_format: WireFormat, issuers: Container[str]
) -> Request:
    request = native.translate(native.dropped)
    settings = dict(request.settings)
    for name in (*wire_format.lacks, *target.preset.rejects):
        if name in HINTS and (value := settings.pop(name, True)) is not True:
            if name == "thinking_budget":
                settings.setdefault("reasoning_effort", effort_for(value))
            else:
                native.drop(name)
    messages = request.messages
    if signers := {message.issuer for message in messages if message.issuer}:
        own = veiled(target.issuer)
        messages = [replace(each, issuer=target.issuer) if each.issuer == own else each for each in messages]
        if any(signer != own and signer not in issuers for signer in signers):
            native.drop("reasoning")
    if not _takes_cache_markers(target) and (
        any(tool.cache_control for tool in request.tools)
        or any(part.cache_control for message in request.messages for part in message.parts)
    ):
        native.drop("cache_control")
    return replace(request, messages=messages, settings=settings)


@lru_cache(maxsize=256)
def veiled(issuer: str) -> str:
    """An issuer as a client gets it. It may name a host, which is not the client's business."""
    return hashlib.sha256(issuer.encode(errors="replace")).hexdigest()[:16]


def _takes_cache_markers(target: Target) -> bool:
    if target.api == "bedrock":
        return target.options.prompt_caching == "true"
    return target.api == "anthropic" or (target.api == "openai-chat" and target.preset.cache_markers)
