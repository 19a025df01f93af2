"""Structured output: the schema that is asked for, and the check of what comes back."""

import copy
import re
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache
from typing import Any

import msgspec

from cameleer_llm.core.errors import ConfigError, ModelError
from cameleer_llm.core.messages import Json
from cameleer_llm.core.shapes import checker_for, shape_of, with_root_in_place

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
_WRAPPER = "response"
_KEYWORDS = {"type", "properties", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}


class Output:
    """A type or a JSON Schema that the answer must fit."""

    def __init__(self, name: str, schema: Json, parse: Callable[[str | bytes], Any]) -> None:
        self.name = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
        self._parse = parse
        schema = with_root_in_place(schema)
        # Providers take only an object at the root, so any other value travels inside one.
        self.wrapped = schema.get("type") != "object" and "properties" not in schema
        self.schema = _wrap(schema) if self.wrapped else schema
        self.checks = True
        self.identity: tuple[object, ...] = (self.name, msgspec.Raw(msgspec.json.encode(self.schema)))

    @cached_property
    def unchecked(self) -> "Output":
        """Asks for the same, but leaves the check to a caller who will ask the model to try again."""
        lenient = copy.copy(self)
        lenient.identity, lenient.checks = (*self.identity, "unchecked"), False
        return lenient

    def parse(self, text: str) -> Any:
        try:
            return self._parse(self.json_in(text))
        except (ValueError, RecursionError) as error:
            raise ModelError(f"The answer does not fit {self.name}: {error}", "invalid_output") from None

    def json_in(self, text: str) -> str:
        """The value's own JSON, without our wrapper, or the thinking and the code fence that some models add."""
        text = text.strip()
        if text.startswith("<think>"):
            text = text.partition("</think>")[2].strip()
        if fenced := _FENCED.fullmatch(text):
            text = fenced[1].strip()
        if self.wrapped and text.startswith("{"):
            inner = msgspec.json.decode(text, type=dict[str, msgspec.Raw]).get(_WRAPPER)
            return text if inner is None else bytes(inner).decode()
        return text


ANY_OBJECT = Output("object", {"type": "object"}, msgspec.json.decode).unchecked
"""OpenAI's `json_object`: JSON of whatever shape the prompt describes."""


def output_for(wanted: Any) -> Output:
    """Takes a JSON Schema as a dict, a Pydantic model, or any type that msgspec decodes."""
    if isinstance(wanted, Output):
        return wanted
    if isinstance(wanted, dict):
        if wanted.get("type") in ("json_object", "json_schema") or (wanted and not wanted.keys() & _KEYWORDS):
            raise ConfigError(
                'A dict for output= is the JSON Schema itself, such as {"type": "object", ...}.'
            )
        return output_for_schema(msgspec.json.encode(wanted).decode(), str(wanted.get("title", "output")))
    if not isinstance(wanted, Hashable):
        raise ConfigError(f"output= takes a type, not an instance of {type(wanted).__name__}.")
    return _output_for_type(wanted)


@lru_cache(maxsize=256)
def output_for_schema(schema_json: str, name: str) -> Output:
    try:
        schema = msgspec.json.decode(schema_json, type=Json)
    except ValueError as error:
        raise ConfigError(f"The JSON Schema is not valid: {error}") from None
    faults_in = checker_for(schema)

    def parse(text: str | bytes) -> Any:
        value = msgspec.json.decode(text)
        if faults := faults_in(value):
            raise ValueError("; ".join(faults))
        return value

    return Output(name, schema, parse)


@lru_cache(maxsize=256)
def _output_for_type(wanted: Any) -> Output:
    return Output(getattr(wanted, "__name__", "output"), *shape_of(wanted))


def _wrap(schema: Json) -> Json:
    shared: Json = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    inner = {key: value for key, value in schema.items() if key not in (*shared, "$schema")}
    return {"type": "object", "properties": {_WRAPPER: inner}, "required": [_WRAPPER], **shared}
