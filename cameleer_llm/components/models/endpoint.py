"""A model endpoint's options, and the models that it calls."""

import asyncio
import re
import time
from typing import Annotated, Any, Literal

from cachetools import LRUCache
from msgspec import Meta

from cameleer_llm.components.models.hosting import Hosting
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.messages import Json
from cameleer_llm.core.model_options import ModelOptions
from cameleer_llm.core.options import Duration, Secret, plain_name, read_options
from cameleer_llm.core.output import Output, output_for, output_for_schema
from cameleer_llm.core.usage import listed_rates
from cameleer_llm.engine import Endpoint
from cameleer_llm.engine.beans import imported
from cameleer_llm.engine.errors import describe
from cameleer_llm.model import Model
from cameleer_llm.providers.target import endpoint_for, overlay

MAX_MODELS_BY_HEADER = 32

_WHOSE_ACCOUNT = ("provider", "base_url", "api_key", "additional_header", "api_format")
_UNSUPPORTED = {
    r"paralleltooltimeout": "give each tool a timeout of its own.",
    r"mcp(reconnect|toolrefresh|protocolversions)": "tools are listed once, and reconnecting is automatic.",
    r"ssl.*": "name your authority in SSL_CERT_FILE.",
    r"oauthprofile|background": "calls are made with a key, and wait for their answer.",
}


class RouteModelOptions(ModelOptions, frozen=True):
    """What a model endpoint takes in a route, beyond what it takes in Python."""

    user_message: Annotated[str | None, "The prompt, in place of a text body."] = None
    output_class: Annotated[
        str | None, "A Python type, as `module:Name`, whose schema the answer must fit."
    ] = None
    streaming: Annotated[bool, "The body is the answer's chunks, as they arrive."] = False
    chunk_processor: Annotated[
        str | None, "An endpoint that gets each chunk. The body is then the whole answer."
    ] = None
    strip_thinking: Annotated[bool, "Move a leading `<think>` block to `CamelOpenAIThinkingContent`."] = False
    store_full_response: Annotated[
        bool, "Keep the provider's reply in the property `CamelOpenAIResponse`."
    ] = False
    additional_response_header: Annotated[
        dict[str, str], "Copy a field of the reply to a header: `additionalResponseHeader.FIELD=Header`."
    ] = {}  # noqa: RUF012
    conversation_memory: Annotated[
        bool, "Keep the turns in an exchange property. `systemMessage` starts afresh."
    ] = False
    conversation_history_property: Annotated[str, "That property's name."] = "CamelOpenAIConversationHistory"
    max_history_messages: Annotated[int, "Most messages remembered; 0 is all.", Meta(ge=0)] = 0
    max_history_tokens: Annotated[
        int, "Most tokens remembered, at four characters each; 0 is all.", Meta(ge=0)
    ] = 0
    builtin_tools: Annotated[
        tuple[Literal["web_search", "file_search", "code_interpreter"], ...],
        "Responses: tools that the provider runs.",
    ] = ()
    file_search_vector_store_ids: Annotated[tuple[str, ...], "Responses: the stores for `file_search`."] = ()
    hosted_mcp_tools: Annotated[Any, "Responses: a JSON list of MCP servers for the provider to call."] = None
    tags: Annotated[tuple[str, ...], "Run the tool loop, with the tools that have these tags."] = ()
    agent: Annotated[bool, "Run the tool loop even with no tags, as the `agent` step does."] = False
    agent_id: Annotated[
        str | None, "The step's name in the store; by default from its route and its place."
    ] = None
    run_id: Annotated[str | None, "Simple text that names the run."] = None
    on_complete: Annotated[str | None, "An endpoint for the result of a run that had to wait."] = None
    max_turns: Annotated[int | None, "Most model turns in a run; by default 50.", Meta(ge=1)] = None
    max_tool_iterations: Annotated[int, "Camel's limit: one less than `maxTurns`.", Meta(ge=0)] = 0
    max_agentic_tokens: Annotated[int, "Most tokens in a run; 0 is no limit.", Meta(ge=0)] = 0
    max_cost: Annotated[float | None, "Most US dollars in a run.", Meta(gt=0)] = None
    max_time: Annotated[Duration | None, "Most time in each stretch of a run."] = None
    output_retries: Annotated[int, "Times that a run asks again for an answer that fits.", Meta(ge=0)] = 2
    parallel_tool_execution: Annotated[bool | None, "Run a turn's calls at once. On in the `agent` step."] = (
        None
    )
    auto_tool_execution: Annotated[bool, "If false, no tool runs, and the model's calls are the body."] = True
    tool_execution_error_strategy: Annotated[
        Literal["repromptModel"], "A tool's error goes to the model."
    ] = "repromptModel"
    hallucinated_tool_name_strategy: Annotated[Literal["repromptModel"], "So does an unknown tool."] = (
        "repromptModel"
    )
    mcp_server: Annotated[
        dict[str, Secret],
        "Outside tools: `mcpServer.NAME.url`, or `.command` and `.args`; `.toolNames` picks some.",
    ] = {}  # noqa: RUF012
    mcp_timeout: Annotated[float, "Seconds that a call to such a server may take.", Meta(gt=0)] = 20


class ModelEndpoint:
    def __init__(self, endpoint: Endpoint) -> None:
        self._folder = endpoint.folder
        values = _values(endpoint)
        self.options = RouteModelOptions(**values)
        self._output = self._output_named(self.options.json_schema, self.options.output_class)
        own = {name: value for name, value in values.items() if name in ModelOptions.__struct_fields__}
        self._written = endpoint_for(endpoint.uri.scheme, endpoint.uri.path).under(own)
        self._config = endpoint.engine.config
        self._host = endpoint.engine.shared(Hosting).host()
        self._by_header: LRUCache[str, Model] = LRUCache(MAX_MODELS_BY_HEADER)
        # With no model here, each message has to name one. The rest can still be checked now.
        self._has_model = bool(self.options.model or self.options.embedding_model)
        self._default = Model(
            self._written if self._has_model else self._named("unnamed"), config=self._config, host=self._host
        )
        endpoint.on_start(self._start)
        endpoint.on_stop(self._stop)

    def model(self, name: str | None, header: str = "CamelOpenAIModel") -> Model:
        if not name and not self._has_model:
            raise ConfigError(f"The endpoint needs a model: add model=NAME, or set the {header} header.")
        if not name:
            return self._default
        if name not in self._by_header:
            self._by_header[name] = Model(self._named(name), config=self._config, host=self._host)
        return self._by_header[name]

    def output(self, chosen: Json) -> Output | None:
        """What the answer must fit. `chosen` is what the message's headers ask for."""
        return self._output_named(chosen.get("schema"), chosen.get("class")) or self._output

    def _output_named(self, schema: str | None, class_name: str | None) -> Output | None:
        if schema:
            return output_for_schema(schema, "camel_schema")
        if not class_name:
            return None
        try:
            kind = imported(class_name, self._folder)
        except Exception as error:
            raise ConfigError(
                f"outputClass must name a Python type, as module:Name. {describe(error)}"
            ) from None
        return output_for(kind)

    def _named(self, name: str) -> Any:
        return self._written.under({"model": name, "embedding_model": None})

    async def _start(self) -> None:
        self._default.check_keys()
        for target in self._default.pipeline.targets:
            if target.preset.prices:  # Loading the price list would otherwise hold up the first message.
                await asyncio.to_thread(
                    listed_rates, target.preset.prices, target.model, None, time.time(), 0
                )

    async def _stop(self) -> None:
        for model in (self._default, *self._by_header.values()):
            await model.aclose()


def _values(endpoint: Endpoint) -> dict[str, Any]:
    written = endpoint.uri.options
    values = _over_defaults(_read(written), _read(endpoint.defaults), endpoint.uri.scheme)
    from_data = {
        plain_name(name.partition(".")[0]) for name, value in written.items() if value in endpoint.data
    }
    for name in ("fallback_models", "output_class", "tags", "mcp_server"):
        if plain_name(name) in from_data:
            raise ConfigError(f"Message data cannot set {name}.")
    for name in values.keys() & {"json_schema", "system_message", "developer_message", "user_message"}:
        values[name] = endpoint.resource(values[name])
    return values


def _read(written: dict[str, str]) -> dict[str, Any]:
    for name in written:
        for pattern, reason in _UNSUPPORTED.items():
            if re.fullmatch(pattern, plain_name(name.partition(".")[0])):
                raise ConfigError(f"Camel's option '{name}' is not supported on a model endpoint: {reason}")
    return read_options(RouteModelOptions, written, in_uri=True)


def _over_defaults(own: dict[str, Any], defaults: dict[str, Any], scheme: str) -> dict[str, Any]:
    """The component's key and address are not for an endpoint that names another vendor."""
    if scheme in ("llm", "openai") and own.keys() & {"provider", "base_url", "api_format"}:
        if "provider" in own:
            same = own["provider"] == defaults.get("provider", "openai")
        else:
            same = "base_url" in own and own["base_url"] == defaults.get("base_url")
        if not same:
            defaults = {name: value for name, value in defaults.items() if name not in _WHOSE_ACCOUNT}
    return overlay(defaults, own)
