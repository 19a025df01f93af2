"""Settles a request for one target, before its codec sees it."""

import re
from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from cameleer_llm.core.errors import ModelError, invalid_request
from cameleer_llm.core.history import adapt_history, instructions_as_user, split_instructions
from cameleer_llm.core.messages import INSTRUCTING, Json, Message, Text
from cameleer_llm.core.model_options import CallOptions, ModelOptions
from cameleer_llm.core.output import ANY_OBJECT, Output
from cameleer_llm.core.request import NativeRequest, Request, ToolSpec, to_json
from cameleer_llm.providers.codec import OutputFormat, Prompt, WireFormat
from cameleer_llm.providers.foreign import translated
from cameleer_llm.providers.hints import HINTS, hints_named_in
from cameleer_llm.providers.target import Target, overlay

_NO_OPTIONS = CallOptions()


class PromptMaker:
    def __init__(self, target: Target, wire_format: WireFormat, stands_in_for: Target | None) -> None:
        is_fallback = stands_in_for is not None
        self._takes_builtin_tools = stands_in_for is None or stands_in_for.api == target.api
        self._target = target
        self._format = wire_format
        self._fit_id = re.compile(target.preset.call_id)
        self._issuers = {target.issuer}
        if target.api != "openai-chat" or target.preset.takes_back_reasoning:
            self._issuers.add(target.api)  # Reasoning found in a body or a dict tells only its format.
        unwanted = (*wire_format.lacks, *target.preset.rejects)
        # A fallback that cannot take a hint goes without it: refusing would make it fail just when it is needed.
        self._dropped = {name: None for name in HINTS if is_fallback and name in unwanted}
        self._is_fallback = is_fallback
        self._defaults = replace(target.options, **self._dropped)
        names = (name for name in CallOptions.__struct_fields__ if name != "additional_body_property")
        self._has_options = any(getattr(self._defaults, name) != getattr(_NO_OPTIONS, name) for name in names)

    def make(self, request: Request) -> Prompt:
        options = self._options(request.settings) if request.settings else self._defaults
        if request.settings or self._has_options:
            self._check(options, request.tools)
        if request.builtin_tools and not self._takes_builtin_tools:  # They may hold credentials, too.
            raise invalid_request("The request's built-in tools were written for another provider's API.")
        messages = adapt_history(request.messages, self._issuers, self._fit_id)
        instructions, conversation = split_instructions(messages)
        if options.developer_message:
            instructions.insert(0, Message("developer", (Text(options.developer_message),)))
        if options.system_message:
            instructions.insert(0, Message.system(options.system_message))
        one_system_message = self._target.preset.one_system_message
        if self._format.system_apart or one_system_message:
            conversation = instructions_as_user(conversation)
        prompt = Prompt(
            instructions, conversation, request.tools, request.builtin_tools, options, request.stream
        )
        if request.output:
            self._ask_for(request.output, prompt)
        if one_system_message and (system := prompt.system_text):
            prompt.instructions = [Message.system("\n\n".join(system))]
        return prompt

    def without_hints(self, settings: Json, native: NativeRequest | None, refusal: ModelError) -> Json | None:
        """The settings to try next, if the request was tuned for another model: a gateway client's, or a fallback's.

        Which values and combinations each model takes is too much to list.
        """
        if refusal.kind != "invalid_request" or refusal.status not in (400, 422):
            return None
        named = hints_named_in(refusal)
        clients = [name for name in HINTS if settings.get(name) is not None] if native else []
        if self._is_fallback:
            in_use = _hints_in(self._options(settings))
            refused = [name for name in named if name in in_use] or in_use
            plainer = settings | dict.fromkeys(refused)  # None also turns off the endpoint's own.
        else:
            refused = [name for name in named if name in clients]
            plainer = {name: value for name, value in settings.items() if name not in refused}
        for name in refused:
            if native and name in clients:
                native.drop(name)
        return plainer if refused else None

    def translated(self, request: NativeRequest) -> Request:
        return translated(request, self._target, self._format, self._issuers)

    def fitted(self, request: NativeRequest) -> Json:
        """A body in the target's own format. At most its conversation is written anew."""
        assert self._format.pass_through
        fields: Json = request.fields
        if not self.can_pass_through(request):
            conversation = (request.conversation or request.translate)(request.dropped)
            if any(each.issuer and each.issuer not in self._issuers for each in conversation.messages):
                request.drop("reasoning")
            kept = {name: value for name, value in fields.items() if name not in self._format.history_fields}
            fields = self._format.encode(self.make(conversation), self._target) | kept
        return self._format.pass_through(fields, request, self._target)

    def can_pass_through(self, request: NativeRequest) -> bool:
        """Not if the endpoint's own options have to be worked in, or the history has to be adapted."""
        return (
            not self._has_options
            and self._issuers.issuperset(request.issuers)
            and all(map(self._fit_id.fullmatch, request.call_ids))
            and not (
                self._target.preset.one_system_message
                and any(role in INSTRUCTING for role in request.outline.roles[1:])
            )
        )

    def _options(self, settings: Json) -> ModelOptions:
        settings = settings | self._dropped
        # A call's extra fields were written for the first model's API.
        if (extra := settings.pop("additional_body_property", None)) and not self._is_fallback:
            settings["additional_body_property"] = overlay(self._defaults.additional_body_property, extra)
        return replace(self._defaults, **settings)

    def _check(self, options: ModelOptions, tools: Sequence[ToolSpec]) -> None:
        for name in self._format.lacks:
            value = getattr(options, name)
            if value is not None and value != () and value is not True:
                raise invalid_request(f"The {self._target.api} API has no equivalent of the option '{name}'.")
        choice = options.tool_choice
        if choice not in (None, "auto", "none", "required") and all(tool.name != choice for tool in tools):
            raise invalid_request(
                f"tool_choice '{choice}' is not auto, none, required or the name of a tool."
            )

    def _ask_for(self, output: Output, prompt: Prompt) -> None:
        support = self._target.preset.structured_output
        if output is ANY_OBJECT:
            support = "prompt" if support == "prompt" else "json"
        elif support == "schema":
            prompt.output = _in_dialect(self._format, output)
        if prompt.output is None:
            prompt.json_mode = support == "json" and not prompt.tools
            schema = to_json(output.schema).decode()
            instruction = f"Give your answer as JSON alone, fitting this JSON Schema: {schema}"
            prompt.instructions.append(Message.system(instruction))


def _hints_in(options: ModelOptions) -> list[str]:
    values = {name: getattr(options, name) for name in HINTS}
    return [name for name, value in values.items() if value not in (None, getattr(_NO_OPTIONS, name))]


@lru_cache(maxsize=256)
def _in_dialect(wire_format: WireFormat, output: Output) -> OutputFormat | None:
    return wire_format.output_format(output.name, output.schema)
