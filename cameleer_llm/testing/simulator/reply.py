"""An answer made concrete: everything that the formats would otherwise each work out."""

import base64
import hashlib
import json
import math
import re
import secrets
from dataclasses import dataclass
from typing import Any

from cameleer_llm.testing.simulator.steps import Answer


@dataclass(frozen=True, slots=True)
class Call:
    id: str  # Nine letters and digits, to which each format adds its prefix.
    name: str
    json: str

    @property
    def arguments(self) -> dict[str, Any] | None:
        """None when the JSON is broken."""
        try:
            parsed = json.loads(self.json or "{}")
        except ValueError:
            return None
        return parsed if isinstance(parsed, dict) else None

    @property
    def fragments(self) -> list[str]:
        return [self.json[start : start + 8] for start in range(0, len(self.json), 8)]


class Reply:
    def __init__(self, answer: Answer, request_size: int) -> None:
        self.text = answer.text
        self.reasoning = answer.reasoning
        self.calls = [
            Call(secrets.token_hex(5)[:9], name, given if isinstance(given, str) else json.dumps(dict(given)))
            for name, given in answer.tool_calls
        ]
        self.finish = answer.finish or ("tool_calls" if self.calls else "stop")

        self.cache_read_tokens = answer.cache_read_tokens
        self.cache_write_tokens = answer.cache_write_tokens
        cached = self.cache_read_tokens + self.cache_write_tokens
        self.input_tokens = _tokens(answer.input_tokens, request_size + 4 * cached)
        self.uncached_tokens = self.input_tokens - cached

        thought = len(self.reasoning or "")
        said = len(self.text) + sum(len(call.name + call.json) for call in self.calls)
        self.output_tokens = _tokens(answer.output_tokens, thought + said)
        self.reasoning_tokens = self.output_tokens * thought // max(thought + said, 1)
        self.total_tokens = self.input_tokens + self.output_tokens


def _tokens(scripted: int | None, characters: int) -> int:
    return math.ceil(characters / 4) if scripted is None else scripted


def words(text: str | None) -> list[str]:
    """The pieces in which a text is streamed."""
    return re.findall(r"\s*\S+|\s+", text or "")


def signature(api: str, content: str = "") -> str:
    """Proof that `api` issued `content`. It needs no state, so it outlives a simulator."""
    return base64.b64encode(hashlib.shake_128(f"{api}:{content}".encode()).digest(24)).decode()


def embedding(text: object, dimensions: int | None) -> list[float]:
    """A vector that depends only on the text, and that float32 holds exactly."""
    return [(byte - 127.5) / 128 for byte in hashlib.shake_128(str(text).encode()).digest(dimensions or 8)]
