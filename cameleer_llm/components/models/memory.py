"""Conversation memory: the turns that an exchange keeps between model calls."""

from cameleer_llm.components.models.endpoint import RouteModelOptions
from cameleer_llm.core.messages import Message


def remember(messages: list[Message], options: RouteModelOptions) -> list[Message]:
    """Drops the oldest turns, whole, until the rest fit. The latest turn is always kept."""
    start, characters = 0, sum(len(message.text) for message in messages)
    for next_turn in (n for n, message in enumerate(messages) if n and message.role == "user"):
        too_many = 0 < options.max_history_messages < len(messages) - start
        if not too_many and not 0 < options.max_history_tokens < characters / 4:
            break
        characters -= sum(len(message.text) for message in messages[start:next_turn])
        start = next_turn
    return messages[start:]
