"""The Gemini API and Vertex AI: generation and embeddings."""

import base64
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from yarl import URL

from cameleer_llm.testing.simulator.reply import Reply, embedding, signature, words
from cameleer_llm.testing.simulator.rules import (
    allow_fields,
    require,
    require_fields,
    require_match,
    require_range,
    require_unique,
    subschemas,
)
from cameleer_llm.testing.simulator.steps import Fault
from cameleer_llm.testing.simulator.wire import Json, Rejection, Wire, last_user_text, sse

FIELDS = """cachedContent contents continuationToken generationConfig labels model modelArmorConfig
safetySettings serviceTier systemInstruction toolConfig tools"""
CONFIG_FIELDS = """audioTimestamp audioTranscriptionConfig candidateCount enableAffectiveDialog
enableEnhancedCivicAnswers frequencyPenalty imageConfig logprobs maxOutputTokens mediaResolution modelConfig
presencePenalty responseFormat responseJsonSchema responseLogprobs responseMimeType responseModalities
responseSchema routingConfig seed speechConfig stopSequences temperature thinkingConfig topK topP"""
PART_DATA = """codeExecutionResult executableCode fileData functionCall functionResponse inlineData text
thoughtSignature toolCall toolResponse"""
PART_FIELDS = f"{PART_DATA} mediaProcessing mediaResolution partMetadata thought videoMetadata"
FUNCTION_FIELDS = "behavior description name parameters parametersJsonSchema response responseJsonSchema"
OPENAPI_FIELDS = """anyOf default defs description enum example format items maxItems maxLength maxProperties
maximum minItems minLength minProperties minimum nullable pattern properties propertyOrdering ref required
title type"""
UNKNOWN = 'Invalid JSON payload received. Unknown name "{}": Cannot find field.'
UNANSWERED = "Please ensure that the function response parts match the parts of the function call turn."
WRONG_KEY = "API key not valid. Please pass a valid API key."
SKIP_SIGNATURE = b"skip_thought_signature_validator"
SKIP_SIGNATURES = (SKIP_SIGNATURE.decode(), base64.b64encode(SKIP_SIGNATURE).decode())
STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class Google(Wire):
    @property
    def stream(self) -> bool:
        return ":streamGenerateContent" in self.path

    @property
    def key(self) -> str:
        return self.headers.get("x-goog-api-key") or URL(self.path).query.get("key") or super().key

    def wrong_key(self) -> Rejection:
        if self.api == "vertex":
            return Rejection("Request had invalid authentication credentials.", 401)
        return Rejection(WRONG_KEY)

    def error(self, fault: Fault) -> Json:
        details: dict[str, Json] = {}
        if fault.message == WRONG_KEY:
            details["ErrorInfo"] = {"reason": "API_KEY_INVALID", "domain": "googleapis.com"}
        if fault.status == 429:
            quota = f"GenerateRequestsPer{'Day' if fault.quota else 'Minute'}PerProjectPerModel"
            details["QuotaFailure"] = {"violations": [{"quotaId": quota}]}
        if fault.retry_after is not None:
            details["RetryInfo"] = {"retryDelay": f"{fault.retry_after:g}s"}
        typed = [
            {"@type": f"type.googleapis.com/google.rpc.{kind}", **each} for kind, each in details.items()
        ]
        status = STATUSES.get(fault.status, "UNKNOWN")
        return {"error": {"code": fault.status, "message": fault.message, "status": status, "details": typed}}

    def error_headers(self, fault: Fault) -> dict[str, str]:
        return {}  # The retry hint is in the body.


class GenerateContent(Google):
    @property
    def is_gemini_3(self) -> bool:
        return bool(re.match(r"gemini-([3-9]|[a-z-]+-latest)", self.model))

    def last_user_text(self) -> str:
        return last_user_text(self.body["contents"], "parts")

    def check(self) -> None:
        require(not self.stream or "alt=sse" in self.path, "The simulator streams only with alt=sse.")
        body = _message(self.body, FIELDS)
        require(body.get("contents"), "GenerateContentRequest.contents: contents is not specified")
        self._check_config(_message(body.get("generationConfig"), CONFIG_FIELDS))
        self._check_tools(body)
        if "systemInstruction" in body:
            self._parts(body["systemInstruction"])
        self._check_turns([(turn.get("role") or "user", self._parts(turn)) for turn in body["contents"]])

    def _check_config(self, config: Json) -> None:
        require_range(config, "temperature", 0, 2)
        if self.api == "gemini":
            penalised = config.get("presencePenalty") or config.get("frequencyPenalty")
            require(not penalised, "Penalty is not enabled for this model")
        if "responseSchema" in config or "responseJsonSchema" in config:
            require(
                config.get("responseMimeType") in ("application/json", "text/x.enum"),
                "A response schema needs the response mime type 'application/json'.",
            )
        self._check_openapi_schema(config.get("responseSchema"))
        thinking = _message(config.get("thinkingConfig"), "includeThoughts thinkingBudget thinkingLevel")
        if "thinkingLevel" in thinking:
            require("thinkingBudget" not in thinking, "Set only one of thinking budget and thinking level.")
            require(
                not re.match("gemini-[12]", self.model), "Thinking level is not supported for this model."
            )

    def _check_tools(self, body: Json) -> None:
        tools = body.get("tools") or []
        functions = [
            _message(function, FUNCTION_FIELDS)
            for tool in ([tools] if isinstance(tools, dict) else tools)
            for function in _message(tool).get("functionDeclarations", ())
        ]
        require_unique([function["name"] for function in functions], "Duplicate function declaration found.")
        for function in functions:
            require_match(function["name"], "[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}", "Invalid function name")
            self._check_openapi_schema(function.get("parameters"))
        if _message(body.get("toolConfig")).get("functionCallingConfig"):
            require(functions, "Function calling config is set without function_declarations.")

    def _check_openapi_schema(self, root: Json | None) -> None:
        known = f"{OPENAPI_FIELDS} additionalProperties" if self.api == "vertex" else OPENAPI_FIELDS
        for schema in subschemas(root):
            _message(schema, known)
            require(not isinstance(schema.get("type"), list), "type: Proto field is not repeating.")

    def _parts(self, turn: Json) -> list[Json]:
        parts = [_message(part, PART_FIELDS) for part in _message(turn, "role parts").get("parts", ())]
        require(parts, "contents.parts must not be empty.")
        for part in parts:
            require(part.keys() & PART_DATA.split(), "parts.data: must have one initialized field")
            if claimed := part.get("thoughtSignature"):
                # Protobuf reads both base64 alphabets, and Google's SDK writes the URL-safe one.
                standard = claimed.replace("-", "+").replace("_", "/")
                require(claimed in SKIP_SIGNATURES or self.issued(standard), "Corrupted thought signature.")
            if "functionCall" in part:
                call = _message(part["functionCall"], "id name args")
                require(isinstance(call.get("args", {}), dict), "function_call.args: must be an object")
            if "functionResponse" in part:
                result = _message(part["functionResponse"], "id name response parts scheduling willContinue")
                require(result.get("name"), "function_response.name: Name cannot be empty.")
                require(isinstance(result.get("response"), dict), "function_response.response: not an object")
                require(
                    result.get("parts") or b'"$ref":' not in msgspec.json.encode(result["response"]),
                    "The $ref in function_response.response does not match a display_name in its parts.",
                )
        return parts

    def _check_turns(self, turns: list[tuple[str, list[Json]]]) -> None:
        waiting: list[str] = []
        previous_role = None
        unsigned = False
        for role, parts in turns:
            require(role in ("user", "model"), "Please use a valid role: user, model.")
            calls = [part for part in parts if "functionCall" in part]
            results = [part["functionResponse"]["name"] for part in parts if "functionResponse" in part]
            if calls:
                # A turn of calls may carry on from another, to be answered together.
                require(previous_role == "user" or waiting, "A function call turn must follow a user turn.")
                waiting += [part["functionCall"]["name"] for part in calls]
                unsigned |= not calls[0].get("thoughtSignature")
            else:
                require(sorted(results) == sorted(waiting), UNANSWERED)
                waiting = []
                if role == "user" and not results:
                    unsigned = False  # Only the calls since the user last spoke need signatures.
            previous_role = role
        require(not waiting, UNANSWERED)
        require(not (unsigned and self.is_gemini_3), "Function call is missing a thought_signature.")

    def whole(self, reply: Reply) -> Json:
        parts: list[Json] = [{"text": reply.reasoning, "thought": True}] if reply.reasoning else []
        if reply.text:
            parts.append({"text": reply.text, **self._text_signature(reply)})
        return self._response(parts + self._calls(reply), reply, finished=True)

    def content(self, reply: Reply) -> Iterator[bytes]:
        thoughts: list[Json] = [{"text": word, "thought": True} for word in words(reply.reasoning)]
        for part in (*thoughts, *({"text": word} for word in words(reply.text)), *self._calls(reply)):
            yield sse(self._response([part], reply, finished=False))

    def ending(self, reply: Reply) -> Iterator[bytes]:
        yield sse(self._response([{"text": "", **self._text_signature(reply)}], reply, finished=True))

    def stream_error(self) -> bytes:
        # Google breaks out of the event stream: the error is indented JSON with no "data:".
        return msgspec.json.format(msgspec.json.encode(self.error(self.overloaded))) + b"\n"

    def _text_signature(self, reply: Reply) -> Json:
        """The signature goes on the first call if there is one, else on the last text."""
        is_signed = reply.reasoning is not None and not reply.calls
        return {"thoughtSignature": signature(self.api)} if is_signed else {}

    def _calls(self, reply: Reply) -> list[Json]:
        parts: list[Json] = []
        for call in reply.calls:
            if call.arguments is None:
                return []
            identity = {"id": call.id} if self.is_gemini_3 and self.api == "gemini" else {}
            signed = {} if parts else {"thoughtSignature": signature(self.api)}
            parts.append({"functionCall": {"name": call.name, "args": call.arguments, **identity}, **signed})
        return parts

    def _response(self, parts: list[Json], reply: Reply, *, finished: bool) -> Json:
        candidate: Json = {"content": {"role": "model", **({"parts": parts} if parts else {})}, "index": 0}
        usage = {"promptTokenCount": reply.input_tokens, "totalTokenCount": reply.input_tokens}
        if finished:
            is_malformed = any(call.arguments is None for call in reply.calls)
            candidate["finishReason"] = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}.get(
                reply.finish, "MALFORMED_FUNCTION_CALL" if is_malformed else "STOP"
            )
            usage |= {
                "cachedContentTokenCount": reply.cache_read_tokens,
                "candidatesTokenCount": reply.output_tokens - reply.reasoning_tokens,
                "thoughtsTokenCount": reply.reasoning_tokens,
                "totalTokenCount": reply.total_tokens,
            }
        return {
            "candidates": [candidate],
            "usageMetadata": {name: count for name, count in usage.items() if count},
            "modelVersion": self.model,
            "responseId": self.id,
        }


class BatchEmbedContents(Google):
    def check(self) -> None:
        requests = self.body.get("requests") or ()
        require(0 < len(requests) <= 100, "BatchEmbedContentsRequest.requests: 1 to 100 can be in one batch")
        for request in requests:
            fields = "content" if self.api == "vertex" else "model content"  # Vertex reads the path's model.
            require_fields(request, fields, "BatchEmbedContentsRequest.requests.{}: not specified")
            require(_text_to_embed(request), "EmbedContentRequest.content contains an empty Part.")

    def whole(self, reply: Reply) -> Json:
        return {"embeddings": [_embed(request) for request in self.body["requests"]]}


class EmbedContent(Google):
    def check(self) -> None:
        require(_text_to_embed(self.body), "EmbedContentRequest.content contains an empty Part.")

    def whole(self, reply: Reply) -> Json:
        usage = {"promptTokenCount": reply.input_tokens, "totalTokenCount": reply.input_tokens}
        return {"embedding": _embed(self.body), "usageMetadata": usage}


class Predict(Google):
    def check(self) -> None:
        instances = self.body.get("instances") or ()
        require(0 < len(instances) <= 250, "instances: 1 to 250 are allowed per prediction")
        require(all(each["content"].strip() for each in instances), "The text content is empty.")

    def whole(self, reply: Reply) -> Json:
        instances = self.body["instances"]
        dimensions = _message(self.body.get("parameters")).get("outputDimensionality")
        share, remainder = divmod(reply.input_tokens, len(instances))
        embeddings = [
            {
                "values": embedding(instance["content"], dimensions),
                "statistics": {"token_count": share + (index < remainder), "truncated": False},
            }
            for index, instance in enumerate(instances)
        ]
        return {"predictions": [{"embeddings": each} for each in embeddings]}


def _message(value: Any, known: str | None = None) -> Json:
    """One object as protobuf reads it: a name may be in snake case, and null means absent."""
    fields = {
        re.sub("_(.)", lambda found: found[1].upper(), name): field
        for name, field in (value or {}).items()
        if field is not None
    }
    if known:
        allow_fields(fields, known, UNKNOWN)
    return fields


def _text_to_embed(request: Json) -> str:
    return "".join(part["text"] for part in request["content"]["parts"])


def _embed(request: Json) -> Json:
    config = _message(request) | _message(_message(request).get("embedContentConfig"))
    return {"values": embedding(_text_to_embed(request), config.get("outputDimensionality"))}
