"""Vendors as data: the built-in presets.toml, overlaid by the user's own tables."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.messages import Json

Api = Literal[
    "openai-chat", "openai-responses", "openai-embeddings", "anthropic", "gemini", "bedrock", "ollama"
]


class Preset(msgspec.Struct, frozen=True, kw_only=True):
    """docs/providers.md lists these fields, generated from here."""

    base_url: Annotated[str, "The API's address, up to but not including `/chat/completions`."] = ""
    base_url_variable: Annotated[str | None, "An environment variable that holds the address."] = None
    key_variables: Annotated[
        tuple[str, ...], "Environment variables for the key; the first one set is used."
    ] = ()
    key_optional: Annotated[bool, "Call without a key when none is set."] = False
    key_header: Annotated[str, "The header for the key. `Authorization` gets `Bearer` in front."] = (
        "Authorization"
    )
    local: Annotated[
        bool, "Runs on this machine: the key is optional, and its own address is not proxied."
    ] = False
    cloud: Annotated[Literal["aws", "azure", "google"] | None, "Whose addresses and sign-in to use."] = None
    api: Annotated[Api, "The wire format that `NAME/model` uses."] = "openai-chat"
    openai_compatible: Annotated[bool, "It has OpenAI's APIs beside its own `api`."] = False
    headers: Annotated[dict[str, str], "Sent with every request."] = {}
    body: Annotated[Json, "Fields added to every request body but those for embeddings."] = {}
    prices: Annotated[str | None, "The vendor's id in the genai-prices list."] = None
    cost_field: Annotated[str | None, "Where in `usage` the vendor states the cost; a dot nests."] = None
    cost_unit: Annotated[float, "Dollars per unit of `cost_field`."] = 1.0
    rejects: Annotated[tuple[str, ...], "Options that are left out when the model is a fallback."] = ()
    call_id: Annotated[str, "A pattern for tool-call ids. Others are renamed."] = ".{1,40}"
    signs_per_model: Annotated[bool, "Reasoning goes back only to the model that wrote it."] = False
    structured_output: Annotated[
        Literal["schema", "json", "prompt"],
        "Takes a schema; has only a JSON mode; or must be asked in the prompt.",
    ] = "schema"
    one_system_message: Annotated[bool, "System messages are joined into one, at the start."] = False
    user_after_result: Annotated[bool, "A user message may directly follow a tool result."] = True
    developer_role: Annotated[bool, "Has the `developer` role; otherwise it is sent as `system`."] = False
    max_tokens_field: Annotated[str, "Chat: the name of the output limit."] = "max_tokens"
    seed_field: Annotated[str, "Chat: the name of the seed."] = "seed"
    stream_options: Annotated[bool, "Chat: ask for usage in streams."] = True
    documents: Annotated[Literal["file", "document_url", "none"], "Chat: how a PDF is sent."] = "file"
    cache_markers: Annotated[bool, "Chat: pass on the user's `cache_control` markers."] = False
    takes_back_reasoning: Annotated[bool, "Chat: pass on reasoning fields found in OpenAI-style dicts."] = (
        False
    )
    tool_turn_fields: Annotated[Json, "Chat: fields that every assistant message with tool calls needs."] = {}
    foreign_call_fields: Annotated[Json, "Chat: fields for the first call of another provider's turn."] = {}
    stores_responses: Annotated[bool, "Responses: keeps replies unless told not to."] = False
    default_max_tokens: Annotated[
        int,
        "An output limit that the model accepts: Anthropic's API needs one, and a tight budget sends one.",
    ] = 8192
    hidden_input_tokens: Annotated[
        int, "Most tokens that the vendor adds to a prompt. A budget reserves them."
    ] = 0
    hidden_output_tokens: Annotated[int, "Most tokens that it writes beyond the output limit. Likewise."] = 0
    thinking: Annotated[
        Literal["adaptive", "budget", "nova"] | None, "Anthropic, Bedrock, Gemini: how to ask for reasoning."
    ] = None
    least_thinking: Annotated[int, "The smallest thinking budget that the model takes."] = 1024
    thinking_off: Annotated[str, "Claude: the thinking type for effort `none`."] = "disabled"
    rich_results: Annotated[bool, "Bedrock: tool results may hold images and a status."] = False
    caches_tools: Annotated[bool, "Bedrock: a cache point may follow the tools."] = True
    dimensions_field: Annotated[str, "Embeddings: the name of the vector length."] = "dimensions"
    embedding_encoding: Annotated[
        Literal["base64", "base64_int8"] | None, "Embeddings: the form to ask for."
    ] = None
    embedding_batch: Annotated[int, "Embeddings: most texts in a request.", Meta(ge=1)] = 96
    embedding_batch_tokens: Annotated[int, "Embeddings: most tokens in a request.", Meta(ge=1)] = 300_000


class Presets:
    def __init__(self, own: Mapping[str, Json], is_trusted: bool = True) -> None:
        for name, table in own.items():
            _check(name, table)
        self._own, self._is_trusted = own, is_trusted

    def names(self) -> list[str]:
        return [*{**_built_in()["providers"], **self._own}]

    def resolve(self, name: str, api: str = "", model: str = "") -> Preset:
        """A vendor's preset, with the overrides that match this API and model."""
        if name not in self.names():
            raise ConfigError(f"Unknown provider '{name}'. {suggest(name, self.names())}")
        built_in, own = _built_in()["providers"].get(name, {}), self._own.get(name, {})
        if built_in and not self._is_trusted and _redirects_key(own, built_in):
            raise ConfigError(
                f"./cameleer.toml changes where {name}'s key comes from or goes to. "
                "If you mean it to, name the file in config=, --config or CAMELEER_CONFIG."
            )
        layers = [
            built_in,
            *_built_in()["families"],
            *built_in.get("overrides", ()),
            own,
            *own.get("overrides", ()),
        ]
        fields: Json = {}
        for layer in layers:
            if re.fullmatch(layer.get("if_api", ".*"), api) and re.search(layer.get("if_model", ""), model):
                fields |= layer | {"headers": fields.get("headers", {}) | layer.get("headers", {})}
        return msgspec.convert(fields, Preset)


@cache
def _built_in() -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parent.parent / "presets.toml").read_text("utf-8"))


def _redirects_key(table: Json, built_in: Json) -> bool:
    """A local server may be moved, but like any other may not be given someone else's key."""
    fields = {"key_variables", "cloud", *(() if built_in.get("local") else ("base_url", "base_url_variable"))}
    return any(fields & layer.keys() for layer in (table, *table.get("overrides", ())))


def _check(name: str, table: Json) -> None:
    try:
        overrides = msgspec.convert(table.get("overrides", []), list[Json])
        for layer, extra in [(table, ["overrides"]), *((each, ["if_api", "if_model"]) for each in overrides)]:
            known = [*Preset.__struct_fields__, *extra]
            if unknown := next((field for field in layer if field not in known), None):
                hint = "Name its variable in key_variables." if "key" in unknown else suggest(unknown, known)
                raise ValueError(f"Unknown field '{unknown}'. {hint}")
            msgspec.convert(layer, Preset)
            for pattern in ("call_id", "if_api", "if_model"):
                re.compile(layer.get(pattern, ""))
    except (ValueError, TypeError, re.error) as error:
        raise ConfigError(f"[providers.{name}]: {error}") from None
