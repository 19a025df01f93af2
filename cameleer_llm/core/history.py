"""Fits a conversation to the provider that is about to read it. The stored history is never changed."""

import hashlib
import re
from collections.abc import Container, Iterator, Sequence

from msgspec.structs import replace

from cameleer_llm.core.messages import INSTRUCTING, Document, Image, Message, Part, Text, ToolCall, ToolResult


def adapt_history(
    messages: Sequence[Message], issuers: Container[str], fit_id: re.Pattern[str]
) -> list[Message]:
    """Drops what was signed by anyone but `issuers`, and renames call ids that the reader would refuse.

    Each message depends only on those before it, so the result is a stable prefix as the history grows.
    """
    adapted = []
    # For each id as it was written, what its calls are now called. Results pair up with them in order.
    unanswered: dict[str, list[str]] = {}
    taken: set[str] = set()
    renamed: dict[int, Part] = {}

    for message in messages:
        if message.role == "assistant":
            own = message.issuer in issuers
            if not own and message.issuer is not None:
                message = Message("assistant", tuple(_portable(message.parts)), name=message.name)
            if not message.parts:
                continue
            for position, call in enumerate(message.parts):
                if type(call) is ToolCall:
                    new_id = call.id
                    # Some providers use the same ids on every turn, and others refuse a repeat.
                    while not new_id or (not own and (new_id in taken or not fit_id.fullmatch(new_id))):
                        new_id = hashlib.sha256(f"{len(taken)} {new_id}".encode()).hexdigest()[:9]
                    taken.add(new_id)
                    unanswered.setdefault(call.id, []).append(new_id)
                    if new_id != call.id:
                        renamed[position] = replace(call, id=new_id)
        elif message.role == "tool":
            for position, result in enumerate(message.parts):
                if type(result) is ToolResult and (new_ids := unanswered.get(result.call_id)):
                    new_id = new_ids.pop(0)
                    if new_id != result.call_id:
                        renamed[position] = replace(result, call_id=new_id)
        if renamed:
            message, renamed = _with_parts(message, renamed), {}
        adapted.append(message)
    return adapted


def _with_parts(message: Message, changed: dict[int, Part]) -> Message:
    return replace(message, parts=tuple([changed.get(n, part) for n, part in enumerate(message.parts)]))


def _portable(parts: Sequence[Part]) -> Iterator[Part]:
    # Foreign reasoning is not carried over as text: that can make the next model refuse.
    for part in parts:
        if isinstance(part, ToolCall) or (isinstance(part, Text) and part.text):
            yield part if part.opaque is None else replace(part, opaque=None)


def lift_result_media(messages: Sequence[Message]) -> list[Message]:
    """For formats whose tool results hold only text: their media follows in one user message.

    It comes after all of a turn's results, so that calls and results stay adjacent.
    """
    lifted: list[Message] = []
    media: list[Part] = []
    for message in messages:
        if message.role == "tool":
            message = _without_media(message, media)
        elif media:
            lifted.append(Message("user", tuple(media)))
            media = []
        lifted.append(message)
    return [*lifted, Message("user", tuple(media))] if media else lifted


def _without_media(message: Message, media: list[Part]) -> Message:
    changed: dict[int, Part] = {}
    for position, result in enumerate(message.parts):
        if type(result) is not ToolResult or (len(result.content) == 1 and type(result.content[0]) is Text):
            continue
        if attached := [part for part in result.content if isinstance(part, Image | Document)]:
            media += [Text(f"From tool call {result.call_id}:"), *attached]
            text = result.text or "The result is attached in the next message."
            changed[position] = replace(result, content=(Text(text),))
    return _with_parts(message, changed) if changed else message


def instructions_first(messages: Sequence[Message]) -> Sequence[Message]:
    """For formats with one place for instructions. A later one stays where it is, so the prefix does too."""
    fitted = list(messages)
    in_conversation = False
    for position, message in enumerate(messages):
        if message.role not in INSTRUCTING:
            in_conversation = True
        elif in_conversation:
            fitted[position] = Message.user(f"<system>\n{message.text}\n</system>")
    return fitted


def opened_by_user(messages: Sequence[Message]) -> Sequence[Message]:
    """For formats in which the assistant may not speak first."""
    if messages and messages[0].role == "assistant":
        return [Message.user("(The conversation begins.)"), *messages]
    return messages


def trim_history(messages: Sequence[Message], max_messages: int, max_tokens: int) -> Sequence[Message]:
    """Drops the oldest messages until the rest fit, at four characters a token. Zero is no limit.

    A call goes together with its results, and an answer with its question. Instructions, the latest user
    message and the latest reply always stay.
    """
    if not max_messages and not max_tokens:
        return messages
    sizes = [_characters(message.parts) for message in messages]
    count, characters = len(messages), sum(sizes)
    prompt = max((n for n, message in enumerate(messages) if message.role == "user"), default=-1)
    latest = max((n for n, message in enumerate(messages) if message.role != "tool"), default=0)
    kept: list[Message] = []
    for position, message in enumerate(messages):
        if position >= latest:
            return [*kept, *messages[position:]]
        may_start_here = message.role == ("user" if position < prompt else "assistant") or position == 0
        if may_start_here and not (0 < max_messages < count or 0 < max_tokens < characters / 4):
            return [*kept, *messages[position:]]
        if position == prompt or message.role in INSTRUCTING:
            kept.append(message)
        else:
            count, characters = count - 1, characters - sizes[position]
    return kept


def _characters(parts: Sequence[Part]) -> int:
    total = 0
    for part in parts:
        if isinstance(part, Text | ToolResult):
            total += len(part.text)
        elif isinstance(part, ToolCall):
            total += len(str(part.arguments))
    return total
