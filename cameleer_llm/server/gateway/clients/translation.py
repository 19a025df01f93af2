"""What the three formats share in translating a request. Every field is carried, refused or reported."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

import msgspec

from cameleer_llm.core.errors import MALFORMED, ModelError, describe_malformed, invalid_request
from cameleer_llm.core.messages import Json, Message, ToolCall, parse_tool_call
from cameleer_llm.core.model_options import CallOptions
from cameleer_llm.core.options import read_options
from cameleer_llm.core.output import ANY_OBJECT, Output
from cameleer_llm.core.request import OPTIONAL_TOOLS, Request, ToolSpec, note_dropped
from cameleer_llm.providers.codec import decode_json, text_of

T = TypeVar("T")


class Translation(ABC):
    """Reads a body by taking its fields out one by one, so that what is left over is known."""

    api: ClassVar[str]
    history: ClassVar[str] = "messages"
    options: ClassVar[Mapping[str, str]]
    """Fields that are a call option by another name."""
    essential: ClassVar[Container[str]]
    """Fields that only this format has, and without which the answer would be to another question."""
    defaults: ClassVar[Json]
    """Values that ask for nothing."""

    def __init__(self, fields: Mapping[str, msgspec.Raw], stream: bool) -> None:
        self._stream = stream
        self._fields = fields
        self._dropped: list[str] = []

    @abstractmethod
    def messages(self, body: Json) -> list[Message]: ...

    def own_messages(self, body: Json) -> list[Message]:
        """For a provider of this same format, which can take back more than others can."""
        return self.messages(body)

    @abstractmethod
    def functions(self, tool: Json) -> list[ToolSpec] | None:
        """None for a tool that the provider defines."""

    @abstractmethod
    def read_settings(self, body: Json, request: Request) -> None: ...

    def conversation(self, dropped: list[str]) -> Request:
        body, self._dropped = self._body(), dropped
        # The client's own cache markers are then the only ones, as when its bytes pass through.
        settings = {"prompt_caching": "off", "store": True}
        return Request(self.own_messages(body), self._tools(body)[0], settings=settings, stream=self._stream)

    def request(self, dropped: list[str]) -> Request:
        """Made anew each time: kept, it would be a third copy of the conversation for as long as a call takes."""
        body, self._dropped = self._body(), dropped
        request = Request(self.messages(body), stream=self._stream)
        request.tools, hosted = self._tools(body)
        for position, kind in hosted:
            if not (request.tools and kind.startswith(OPTIONAL_TOOLS)):
                raise cannot_carry(f"tools[{position}]", f"a tool of type '{kind}'")
            self.drop(f"tools.{kind}")
        for name, option in self.options.items():
            self.set(request, option, body.pop(name, None), name)
        self.read_settings(body, request)
        for name, value in body.items():
            if value == self.defaults.get(name):
                continue
            if name in self.essential:
                raise cannot_carry(name, "this field")
            if value not in ([], {}):
                self.drop(name)
        if not request.messages:
            raise invalid_request(f"{self.history}: there are no messages to send.")
        return request

    def _body(self) -> Json:
        body = {}
        for name, raw in self._fields.items():
            try:
                if name != "model" and (value := decode_json(raw)) is not None:
                    body[name] = value
            except MALFORMED as error:
                raise malformed(name, error) from None
        return body

    def _tools(self, body: Json) -> tuple[list[ToolSpec], list[tuple[int, str]]]:
        listed = body.pop("tools", [])
        read = each("tools", listed, self.functions)
        hosted = [(n, str(listed[n].get("type"))) for n, specs in enumerate(read) if specs is None]
        return [spec for specs in read for spec in specs or ()], hosted

    def set(self, request: Request, option: str, value: object, name: str) -> None:
        if value is not None:
            with reading(name):
                request.settings |= read_options(CallOptions, {option: value}, in_uri=False)

    def drop(self, name: str) -> None:
        note_dropped(self._dropped, name)

    def drop_others(self, value: Json, known: Container[str], path: str) -> None:
        for name in value:
            if name not in known and value[name]:
                self.drop(f"{path}.{name}")


def each(name: str, items: object, read: Callable[[Any], T]) -> list[T]:
    if not isinstance(items, list):
        raise invalid_request(f"{name}: expected a list.")
    results: list[T] = []
    try:
        for item in items:
            results.append(read(item))
    except MALFORMED as error:
        raise malformed(f"{name}[{len(results)}]", error) from None
    return results


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        raise malformed(name, error) from None


def malformed(name: str, error: Exception) -> ModelError:
    return invalid_request(f"{name}: {describe_malformed(error)}.")


def cannot_carry(name: str, what: str) -> ModelError:
    return invalid_request(f"{name}: {what} cannot be carried to this model, whose provider has another API.")


def tool_call(call_id: object, name: object, arguments: object) -> ToolCall:
    call = parse_tool_call(text_of(call_id), text_of(name), arguments)
    if call.invalid_arguments is not None:
        raise ValueError(f"the arguments of its call to {name} are not a JSON object")
    return call


def output_in(wanted: Json) -> Output | None:
    """From `{type, name, description, schema}`. The answer is the client's to check."""
    if (kind := wanted["type"]) in ("text", "json_object"):
        return ANY_OBJECT if kind == "json_object" else None
    if kind != "json_schema":
        raise ValueError(f"the type '{kind}' cannot be carried to another API")
    described = {"description": wanted["description"]} if wanted.get("description") else {}
    output = Output(wanted.get("name") or "output", described | wanted["schema"], decode_json)
    if output.wrapped:
        raise ValueError("the schema's root must be an object")
    return output.unchecked
