"""Python types as JSON Schema, and JSON checked against either."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.messages import Json

MAX_FAULT_CHARS = 300


class Shape(NamedTuple):
    schema: Json
    parse: Callable[[str | bytes], Any]
    """From JSON to the type. Raises ValueError."""


def shape_of(wanted: Any) -> Shape:
    """For a Pydantic model, or any type that msgspec decodes."""
    try:
        if not _mentions_pydantic(wanted):
            return Shape(msgspec.json.schema(wanted), msgspec.json.Decoder(wanted).decode)
        from pydantic import TypeAdapter

        adapter = TypeAdapter(wanted)
        return Shape(adapter.json_schema(), adapter.validate_json)
    except (TypeError, NameError, RuntimeError) as error:
        raise ConfigError(f"{wanted!r} has no JSON Schema: {str(error).splitlines()[0]}") from None


def _mentions_pydantic(wanted: Any, depth: int = 0) -> bool:
    if hasattr(wanted, "__pydantic_validator__") or type(wanted).__module__.startswith(
        ("pydantic", "annotated_types")
    ):
        return True
    fields = getattr(wanted, "__annotations__", {}).values() if isinstance(wanted, type) else ()
    inside = (*getattr(wanted, "__args__", ()), *getattr(wanted, "__metadata__", ()), *fields)
    return depth < 8 and any(_mentions_pydantic(each, depth + 1) for each in inside)


def checker_for(schema: Json) -> Callable[[Any], list[str]]:
    """A function that lists every way in which a value does not fit the schema."""
    import jsonschema_rs

    try:
        validator = jsonschema_rs.validator_for(schema, retriever=_refuse_to_fetch)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ConfigError(f"The JSON Schema is not valid: {str(error).splitlines()[0]}") from None

    def faults_in(value: Any) -> list[str]:
        if validator.is_valid(value):
            return []
        return [
            f"/{'/'.join(map(str, fault.instance_path))}: {fault.message[-MAX_FAULT_CHARS:]}".removeprefix(
                "/: "
            )
            for fault in validator.iter_errors(value)
        ]

    return faults_in


def _refuse_to_fetch(uri: str) -> Any:
    raise ValueError(f"a provider cannot follow the reference to {uri}")


def with_root_in_place(schema: Json) -> Json:
    """Generators write the root as a reference to a definition; providers want it spelled out."""
    reference = schema.get("$ref", "")
    definitions = dict(schema.get("$defs", {}))
    name = reference.removeprefix("#/$defs/")
    if name not in definitions:
        return schema
    root: Json = definitions[name] | {
        key: value for key, value in schema.items() if key not in ("$ref", "$defs")
    }
    if msgspec.json.encode(reference) not in msgspec.json.encode(definitions):
        del definitions[name]
    return root | {"$defs": definitions} if definitions else root
