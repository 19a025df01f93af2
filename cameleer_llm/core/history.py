"""Fits a conversation to the provider that is about to read it. The stored history is never changed."""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Container, Iterator, Sequence

from msgspec.structs import replace

from cameleer_llm.core.messages import INSTRUCTING, Message, Part, Text, ToolCall, ToolResult


def adapt_history(
    messages: Sequence[Message], issuers: Container[str], fit_id: re.Pattern[str]
) -> list[Message]:
    """Drops what was signed by anyone but `issuers`, and renames call ids that the reader would refuse.

    Each message depends only on those before it, so the result is a stable prefix as the history grows.
    """
    adapted = []
    new_ids: list[str] = []
    taken: set[str] = set()
    any_renamed = False
    for message in messages:
        if message.role == "assistant":
            own = message.issuer in issuers
            if not own and message.issuer is not None:
                message = Message("assistant", tuple(_portable(message.parts)), name=message.name)
            if not message.parts:
                continue
            for call in message.parts:
                if type(call) is ToolCall:
                    new_id = call.id
                    # Some providers use the same ids on every turn, and others refuse a repeat.
                    while not new_id or (not own and (new_id in taken or not fit_id.fullmatch(new_id))):
                        new_id = hashlib.sha256(f"{len(taken)} {new_id}".encode()).hexdigest()[:9]
                        any_renamed = True
                    taken.add(new_id)
                    new_ids.append(new_id)
        adapted.append(message)
    return _with_call_ids(adapted, iter(new_ids)) if any_renamed else adapted


def _with_call_ids(messages: list[Message], new_ids: Iterator[str]) -> list[Message]:
    # For each id as it was written, what its calls are now called. Results pair up with them in order.
    unanswered: defaultdict[str, deque[str]] = defaultdict(deque)

    def renamed(part: Part, role: str) -> Part:
        if type(part) is ToolCall and role == "assistant":
            unanswered[part.id].append(new_id := next(new_ids))
            return replace(part, id=new_id)
        if type(part) is ToolResult and (waiting := unanswered.get(part.call_id)):
            return replace(part, call_id=waiting.popleft())
        return part

    return [
        replace(each, parts=tuple([renamed(part, each.role) for part in each.parts]))
        if each.role in ("assistant", "tool")
        else each
        for each in messages
    ]


def _portable(parts: Sequence[Part]) -> Iterator[Part]:
    # Foreign reasoning is not carried over as text: that can make the next model refuse.
    for part in parts:
        if isinstance(part, ToolCall) or (isinstance(part, Text) and part.text):
            yield part if part.opaque is None else replace(part, opaque=None)


def lift_result_media(messages: Sequence[Message]) -> Sequence[Message]:
    """For formats whose tool results hold only text: their media follows in one user message.

    It comes after all of a turn's results, so that calls and results stay adjacent.
    """
    if not _has_result_media(messages):
        return messages
    lifted: list[Message] = []
    media: list[Part] = []
    for message in messages:
        if message.role == "tool":
            message = replace(message, parts=tuple([_without_media(part, media) for part in message.parts]))
        elif media:
            lifted.append(Message("user", tuple(media)))
            media = []
        lifted.append(message)
    return [*lifted, Message("user", tuple(media))] if media else lifted


def _has_result_media(messages: Sequence[Message]) -> bool:
    for message in messages:
        if message.role == "tool":
            for result in message.parts:
                for part in result.content if type(result) is ToolResult else ():
                    if not isinstance(part, Text):
                        return True
    return False


def _without_media(result: Part, media: list[Part]) -> Part:
    if type(result) is not ToolResult or not result.media:
        return result
    media += [Text(f"From tool call {result.call_id}:"), *result.media]
    return replace(result, content=(Text(result.text or "The result is attached in the next message."),))


def split_instructions(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    """The system and developer messages at the start, and the rest."""
    count = 0
    while count < len(messages) and messages[count].role in INSTRUCTING:
        count += 1
    return messages[:count], messages[count:]


def instructions_as_user(conversation: Sequence[Message]) -> list[Message]:
    """For formats with one place for instructions. A later one stays where it is, so the prefix does too."""
    return [
        Message.user(f"<system>\n{message.text}\n</system>") if message.role in INSTRUCTING else message
        for message in conversation
    ]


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
    sizes = [_characters(message.parts) if max_tokens else 0 for message in messages]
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
