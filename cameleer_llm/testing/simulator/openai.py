"""What OpenAI's and Azure's APIs have in common, and their embeddings."""

import base64
import re
import struct
from typing import Any

from cameleer_llm.testing.simulator.reply import Reply, embedding
from cameleer_llm.testing.simulator.rules import (
    TOOL_NAME,
    allow_fields,
    has_type,
    require,
    require_fields,
    require_match,
    require_range,
    subschemas,
)
from cameleer_llm.testing.simulator.steps import Fault
from cameleer_llm.testing.simulator.wire import Json, Rejection, Wire

MISSING = "Missing required parameter: '{}'."
UNKNOWN = "Unknown parameter: '{}'."


class OpenAI(Wire):
    @property
    def is_openai(self) -> bool:
        """Other vendors speak these formats with fields and limits of their own; only the model tells."""
        return bool(re.match(r"sim-model|gpt-(\d|audio)|o\d|text-embedding-(3|ada)", self.model))

    @property
    def gpt_version(self) -> float:
        found = re.match(r"gpt-(\d(\.\d)?)(?!\d)", self.model)
        return float(found[1]) if found else 0

    @property
    def key(self) -> str:
        return (self.api == "azure" and self.headers.get("api-key")) or super().key

    def wrong_key(self) -> Rejection:
        if self.api == "azure":
            return Rejection("Access denied due to invalid subscription key or wrong API endpoint.", 401)
        # OpenAI does echo the key, which makes this a fair test for leaks.
        return Rejection(f"Incorrect API key provided: {self.key}.", 401)

    def check_basics(self, required: str) -> None:
        require(self.model, MISSING.format("model"))
        require_fields(self.body, required, MISSING)
        if "/deployments/" in self.path:
            require("api-version=" in self.path, "Resource not found", 404)
        if self.is_openai and self.body.get("stream_options") is not None:
            require(self.stream, "The 'stream_options' parameter is only allowed when 'stream' is enabled.")

    def reasons(self, effort: str | None) -> bool:
        return effort != "none" if effort else self.gpt_version == 5 or self.gpt_version >= 5.5

    def check_sampling(self, effort: str | None) -> None:
        require_range(self.body, "temperature", 0, 2)
        if self.gpt_version >= 5 and self.reasons(effort):
            neutral = {"temperature": 1, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}
            for name, value in (neutral | {"logprobs": False}).items():
                require(
                    self.body.get(name) in (None, value),
                    f"Unsupported parameter: '{name}' is not supported with this model.",
                )

    def error(self, fault: Fault) -> Json:
        kind = "server_error" if fault.status >= 500 else "invalid_request_error"
        code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(fault.status)
        if fault.quota:
            kind = code = "insufficient_quota"
        elif fault.status == 429:
            kind = "requests"
        elif fault.status == 401 and self.api == "azure":
            return {"error": {"code": "401", "message": fault.message}}
        return {"error": {"message": fault.message, "type": kind, "param": None, "code": code}}


def check_function(function: Json, where: str) -> None:
    require_fields(function, "name", MISSING.format(where + ".{}"))
    require_match(function["name"], TOOL_NAME, f"Invalid '{where}.name'")
    if function.get("strict") and function.get("parameters"):
        check_strict_schema(function["parameters"], f"function '{function['name']}'")


def check_output_format(output: Json, where: str) -> None:
    require_fields(output, "name schema", MISSING.format(where + ".{}"))
    require_match(output["name"], TOOL_NAME, f"Invalid '{where}.name'")
    if output.get("strict"):
        check_strict_schema(output["schema"], f"response_format '{output['name']}'")


def check_strict_schema(root: Json, owner: str) -> None:
    invalid = f"Invalid schema for {owner}:"
    require(root.get("type") == "object", f"{invalid} schema must be a JSON Schema of 'type: \"object\"'.")
    for schema in subschemas(root):
        require("oneOf" not in schema, f"{invalid} 'oneOf' is not permitted.")
        if "$ref" in schema and schema is not root:
            require(len(schema) == 1, f"{invalid} $ref cannot have keywords.")
        if has_type(schema, "array"):
            require("items" in schema, f"{invalid} array schema missing items.")
        if has_type(schema, "object"):
            require(
                schema.get("additionalProperties") is False,
                f"{invalid} 'additionalProperties' is required to be supplied and to be false.",
            )
            require(
                set(schema.get("properties", ())) <= set(schema.get("required", ())),
                f"{invalid} 'required' is required to be an array including every key in properties.",
            )


class Embeddings(OpenAI):
    stream = False

    @property
    def inputs(self) -> list[Any]:
        given = self.body["input"]
        is_single = isinstance(given, str) or (given and isinstance(given[0], int))
        return [given] if is_single else list(given)

    def check(self) -> None:
        self.check_basics("input")
        require(0 < len(self.inputs) <= 2048 and all(self.inputs), "'$.input' is invalid.")
        require_range(self.body, "dimensions", 1, 8192)
        if self.is_openai:
            allow_fields(self.body, "model input dimensions encoding_format user", UNKNOWN)

    def whole(self, reply: Reply) -> Json:
        return {
            "object": "list",
            "model": self.model,
            "data": [
                {"object": "embedding", "index": index, "embedding": self._vector(text)}
                for index, text in enumerate(self.inputs)
            ],
            "usage": {"prompt_tokens": reply.input_tokens, "total_tokens": reply.input_tokens},
        }

    def _vector(self, text: object) -> list[float] | str:
        vector = embedding(text, self.body.get("dimensions"))
        if self.body.get("encoding_format") == "base64":
            return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        return vector
