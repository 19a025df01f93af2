"""From what a caller passes to a request."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from cameleer_llm.core.errors import MALFORMED, describe_malformed, invalid_request
from cameleer_llm.core.messages import Content, Json, Message, Text, ToolResult
from cameleer_llm.core.model_options import CallOptions
from cameleer_llm.core.options import read_options
from cameleer_llm.core.output import Output, output_for
from cameleer_llm.core.request import Request, ToolSpec
from cameleer_llm.providers.openai_chat.dicts import read_message, read_tool

Turn = Message | Json | ToolResult | Content
Conversation = str | Message | Iterable[Turn]


class HasSpec(Protocol):
    @property
    def spec(self) -> ToolSpec: ...


Tools = Iterable[HasSpec | ToolSpec | Json]


def build_request(
    conversation: Conversation,
    system: str | None,
    tools: Tools | None,
    output: Any,
    default_output: Output | None,
    options: dict[str, Any],
    stream: bool,
) -> Request:
    request = Request(read_conversation(conversation), stream=stream)
    request.output = default_output if output is None else output_for(output)
    if options:
        if isinstance(choice := options.get("tool_choice"), Mapping):  # OpenAI's way to name a tool.
            options["tool_choice"] = choice.get("function", choice).get("name") or choice
        request.settings = read_options(CallOptions, options, in_uri=False)
    if system is not None:
        if not isinstance(system, str):
            raise invalid_request(f"system must be text, not {type(system).__name__}.")
        request.settings["system_message"] = system
    if tools:
        request.tools, request.builtin_tools = _read_tools(tools)
    return request


def read_conversation(conversation: Conversation) -> list[Message]:
    """Anything that `Model.complete` takes, as messages."""
    if isinstance(conversation, str):
        return [Message("user", (Text(conversation),))]
    if isinstance(conversation, Message | dict | bytes) or not isinstance(conversation, Iterable):
        conversation = [conversation]
    messages: list[Message] = []
    loose: list[Content] = []  # Text and media side by side are one user message.
    for position, turn in enumerate(conversation):
        if loose and not isinstance(turn, Content):
            messages.append(Message.user(*loose))
            loose = []
        if isinstance(turn, dict):
            try:
                messages.append(read_message(turn))
            except MALFORMED as error:
                raise invalid_request(f"messages[{position}]: {describe_malformed(error)}.") from None
        elif isinstance(turn, Message):
            if isinstance(turn.parts, str):
                raise invalid_request(
                    f"messages[{position}]: write Message.user(text), Message.system(text) and so on."
                )
            messages.append(turn)
        elif isinstance(turn, ToolResult):
            messages.append(Message("tool", (turn,)))
        elif isinstance(turn, Content):
            loose.append(turn)
        else:
            hint = " Pass reply.message." if hasattr(turn, "message") else ""
            raise invalid_request(f"messages[{position}] is a {type(turn).__name__}, not a message.{hint}")
    if loose:
        messages.append(Message.user(*loose))
    if not messages:
        raise invalid_request("There are no messages to send.")
    return messages


def _read_tools(tools: Tools) -> tuple[Sequence[ToolSpec], Sequence[Json]]:
    functions, builtin = [], []
    tools = [tools] if isinstance(tools, dict) or not isinstance(tools, Iterable) else tools
    for position, tool in enumerate(tools):
        if not isinstance(tool, dict):
            if not isinstance(spec := getattr(tool, "spec", tool), ToolSpec):
                kind = type(tool).__name__
                raise invalid_request(f"tools[{position}] is a {kind}, not a @tool, a ToolSpec or a dict.")
            functions.append(spec)
            continue
        try:
            function = read_tool(tool)
        except MALFORMED as error:
            raise invalid_request(f"tools[{position}]: {describe_malformed(error)}.") from None
        if function is None:
            builtin.append(tool)
        else:
            functions.append(function)
    return functions, builtin
