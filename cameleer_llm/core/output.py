"""Structured output: the schema that is asked for, and the check of what comes back."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from cameleer_llm.core.errors import ConfigError, ModelError
from cameleer_llm.core.messages import Json

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
_WRAPPER = "response"


class Output:
    """A type or a JSON Schema that the answer must fit."""

    def __init__(self, name: str, schema: Json, parse: Callable[[str | bytes], Any]) -> None:
        self.name = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
        self._parse = parse
        schema = _with_root_in_place(schema)
        # Providers take only an object at the root, so any other value travels inside one.
        self.wrapped = schema.get("type") != "object" and "properties" not in schema
        self.schema = _wrap(schema) if self.wrapped else schema
        self.identity = (self.name, msgspec.Raw(msgspec.json.encode(self.schema)))

    def parse(self, text: str) -> Any:
        try:
            return self._parse(self.json_in(text))
        except (ValueError, RecursionError) as error:
            raise ModelError(f"The answer does not fit {self.name}: {error}", "invalid_output") from None

    def json_in(self, text: str) -> str:
        """The value's own JSON, without our wrapper or the code fence that a prompted model adds."""
        text = text.strip()
        if fenced := _FENCED.fullmatch(text):
            text = fenced[1].strip()
        if self.wrapped and text.startswith("{"):
            inner = msgspec.json.decode(text, type=dict[str, msgspec.Raw]).get(_WRAPPER)
            return text if inner is None else bytes(inner).decode()
        return text


def output_for(wanted: Any) -> Output:
    """Takes a JSON Schema as a dict, a Pydantic model, or any type that msgspec decodes."""
    if isinstance(wanted, Output):
        return wanted
    if isinstance(wanted, dict):
        return output_for_schema(msgspec.json.encode(wanted).decode(), str(wanted.get("title", "output")))
    return _output_for_type(wanted)


@lru_cache(maxsize=256)
def output_for_schema(schema_json: str, name: str) -> Output:
    import jsonschema_rs

    try:
        schema = msgspec.json.decode(schema_json, type=Json)
        validator = jsonschema_rs.validator_for(schema, retriever=_refuse_to_fetch)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ConfigError(f"The JSON Schema is not valid: {str(error).splitlines()[0]}") from None

    def parse(text: str | bytes) -> Any:
        value = msgspec.json.decode(text)
        if faults := list(validator.iter_errors(value)):
            places = ("/".join(map(str, fault.instance_path)) for fault in faults)
            raise ValueError("; ".join(f"{f.message} at /{at}" for f, at in zip(faults, places, strict=True)))
        return value

    return Output(name, schema, parse)


def _refuse_to_fetch(uri: str) -> Any:
    raise ValueError(f"a provider cannot follow the reference to {uri}")


@lru_cache(maxsize=256)
def _output_for_type(wanted: Any) -> Output:
    name = getattr(wanted, "__name__", "output")
    try:
        if _mentions_pydantic(wanted):
            from pydantic import TypeAdapter

            adapter = TypeAdapter(wanted)
            return Output(name, adapter.json_schema(), adapter.validate_json)
        return Output(name, msgspec.json.schema(wanted), msgspec.json.Decoder(wanted).decode)
    except TypeError as error:
        raise ConfigError(f"{wanted!r} cannot be an output type: {error}") from None


def _mentions_pydantic(wanted: Any) -> bool:
    return hasattr(wanted, "__pydantic_validator__") or any(
        map(_mentions_pydantic, getattr(wanted, "__args__", ()))
    )


def _with_root_in_place(schema: Json) -> Json:
    """Generators write the root as a reference to a definition; providers want it spelled out."""
    reference = schema.get("$ref", "")
    definitions = dict(schema.get("$defs", {}))
    name = reference.removeprefix("#/$defs/")
    if name not in definitions:
        return schema
    root = definitions[name] | {key: value for key, value in schema.items() if key not in ("$ref", "$defs")}
    if msgspec.json.encode(reference) not in msgspec.json.encode(definitions):
        del definitions[name]
    return root | {"$defs": definitions} if definitions else root  # type: ignore[no-any-return]


def _wrap(schema: Json) -> Json:
    shared: Json = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    inner = {key: value for key, value in schema.items() if key not in (*shared, "$schema")}
    return {"type": "object", "properties": {_WRAPPER: inner}, "required": [_WRAPPER], **shared}
