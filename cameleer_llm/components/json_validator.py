"""json-validator:RESOURCE checks the body against a JSON Schema, and leaves it as it is."""

from itertools import islice
from pathlib import PurePosixPath
from typing import Annotated, Any

import jsonschema_rs

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Options
from cameleer_llm.engine import Component, Endpoint, Exchange, Processor
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.values import crunch, from_json

MAX_ERRORS = 100
MAX_ERROR_LENGTH = 300
_BESIDE_THE_SCHEMA = "json-schema:///"
"""What the library puts before a relative $ref."""


class ValidatorOptions(Options, frozen=True):
    header_name: Annotated[str | None, "Check this header instead of the body."] = None
    fail_on_null_body: Annotated[bool, "A missing body is invalid."] = True
    fail_on_null_header: Annotated[bool, "A missing header is invalid."] = True


def produce(endpoint: Endpoint) -> Processor:
    options, path = endpoint.options(ValidatorOptions), endpoint.required_path("json-validator:file:SCHEMA")

    def read(name: str) -> Any:
        return from_json(endpoint.resource(f"resource:{name.removeprefix('resource:')}"))

    def retrieve(reference: str) -> Any:
        if not reference.startswith(_BESIDE_THE_SCHEMA):
            raise ConfigError("a $ref can name a file beside the schema, but nothing is fetched.")
        return read(
            path.removesuffix(PurePosixPath(path.rpartition(":")[2]).name)
            + reference.removeprefix(_BESIDE_THE_SCHEMA)
        )

    try:
        validator = jsonschema_rs.validator_for(read(path), retriever=retrieve)
    except (RouteError, jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError) as error:
        raise ConfigError(f"'{path}' is not a JSON Schema: {str(error).splitlines()[0]}") from None

    def errors_in(value: Any) -> list[str]:
        if value is None:
            is_required = options.fail_on_null_header if options.header_name else options.fail_on_null_body
            return ["There is nothing to validate."] * is_required
        try:
            found = islice(validator.iter_errors(from_json(value)), MAX_ERRORS)
        except RouteError as error:
            return [str(error)]
        return [
            f"{'.'.join(['$', *map(str, e.instance_path)])}: {e.message}"[:MAX_ERROR_LENGTH] for e in found
        ]

    async def validate(exchange: Exchange) -> None:
        value = (
            exchange.headers.get(options.header_name) if options.header_name else await exchange.read_body()
        )
        if errors := await crunch(errors_in, value):
            message = "\n".join([f"JSON validation error with {len(errors)} errors:", *errors])
            raise RouteError(
                "JsonValidationException", message, status=400, errors=errors, numberOfErrors=len(errors)
            )

    return validate


component = Component(
    producer=produce, path="resourceUri", options=ValidatorOptions, read_only=True, internal=True
)
