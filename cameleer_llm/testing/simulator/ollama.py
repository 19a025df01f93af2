"""Ollama's native API. It ignores unknown fields and unpaired calls, but not wrong types."""

from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from cameleer_llm.testing.simulator.reply import Reply, embedding, words
from cameleer_llm.testing.simulator.rules import require
from cameleer_llm.testing.simulator.steps import Fault
from cameleer_llm.testing.simulator.wire import Json, Rejection, Wire


class Ollama(Wire):
    def wrong_key(self) -> Rejection:
        return Rejection("unauthorized", 401)

    def error(self, fault: Fault) -> Json:
        return {"error": "you have reached your usage limit" if fault.quota else fault.message}


class OllamaChat(Ollama):
    stream_type = "application/x-ndjson"

    @property
    def stream(self) -> bool:
        return self.body.get("stream") is not False

    def check(self) -> None:
        require(self.model, "model is required")
        output = self.body.get("format")
        require(isinstance(output, dict) or output in (None, "", "json"), 'invalid format: expected "json"')
        for message in self.body.get("messages", ()):
            require(isinstance(message.get("content") or "", str), "json: messages.content must be a string")
            for image in message.get("images") or ():
                require(not image.startswith(("data:", "http:", "https:")), "illegal base64 data in images")
            for call in message.get("tool_calls") or ():
                require(isinstance(call["function"]["arguments"], dict), "json: arguments must be an object")

    def whole(self, reply: Reply) -> Json:
        message: Json = {"content": reply.text}
        if reply.reasoning:
            message["thinking"] = reply.reasoning
        if reply.calls:
            message["tool_calls"] = _calls(reply)
        return self._response(message) | _totals(reply)

    def content(self, reply: Reply) -> Iterator[bytes]:
        for word in words(reply.reasoning):
            yield _line(self._response({"thinking": word}))
        for word in words(reply.text):
            yield _line(self._response({"content": word}))
        for call in _calls(reply):
            yield _line(self._response({"tool_calls": [call]}))

    def ending(self, reply: Reply) -> Iterator[bytes]:
        yield _line(self._response({}) | _totals(reply))

    def stream_error(self) -> bytes:
        return _line(self.error(self.overloaded))

    def _response(self, message: Json) -> Json:
        message = {"role": "assistant", "content": "", **message}
        return {"model": self.model, "created_at": datetime.now(UTC), "message": message, "done": False}


class OllamaEmbed(Ollama):
    stream = False

    def check(self) -> None:
        require(self.model, "model is required")
        require(isinstance(self.body.get("input"), str | list), "invalid input type")

    def whole(self, reply: Reply) -> Json:
        given = self.body["input"]
        texts = [given] if isinstance(given, str) else given
        vectors = [embedding(text, self.body.get("dimensions")) for text in texts]
        return {"model": self.model, "embeddings": vectors, "prompt_eval_count": reply.input_tokens}


def _calls(reply: Reply) -> list[Json]:
    return [
        {
            "id": f"call_{call.id}",
            "function": {"index": index, "name": call.name, "arguments": call.arguments or {}},
        }
        for index, call in enumerate(reply.calls)
    ]


def _totals(reply: Reply) -> Json:
    return {
        "done": True,
        "done_reason": "length" if reply.finish == "length" else "stop",
        "prompt_eval_count": reply.input_tokens,
        "eval_count": reply.output_tokens,
    }


def _line(data: Json) -> bytes:
    return msgspec.json.encode(data) + b"\n"
