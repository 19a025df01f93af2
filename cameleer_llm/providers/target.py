"""From an endpoint URI or a short name to the one model that it means."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.model_options import ModelOptions
from cameleer_llm.core.options import read_options
from cameleer_llm.core.uri import parse_uri
from cameleer_llm.core.usage import Rates
from cameleer_llm.providers.clouds import cloud_base_url
from cameleer_llm.providers.presets import Api, Preset, Presets

_OPENAI: dict[str, Api] = {
    "chat-completion": "openai-chat",
    "responses": "openai-responses",
    "embeddings": "openai-embeddings",
}
OPERATIONS: dict[str, dict[str, Api]] = {
    "llm": _OPENAI,
    "openai": _OPENAI,
    "azure-openai": _OPENAI,
    "anthropic": {"messages": "anthropic"},
    "gemini": {"generate-content": "gemini", "embeddings": "gemini"},
    "google-vertexai": {"generate-content": "gemini", "embeddings": "gemini"},
    "aws-bedrock": {"converse": "bedrock"},
}
_SHORT_NAME = re.compile(r"([\w.-]+)/([^?]+)(?:\?(.*))?", re.DOTALL)
# Options that mean nothing elsewhere, and would be a false comfort if they were ignored.
_CLOUD_OPTIONS = {
    "aws": ("region", "profile", "access_key", "secret_key", "guardrail_identifier"),
    "azure": ("api_version", "entra_id", "token_scope"),
    "google": ("project", "location", "service_account_key"),
}


class Endpoint(msgspec.Struct, frozen=True):
    """What the user wrote, checked but not yet resolved."""

    api: Api | None
    """None asks for the provider's best."""
    options: dict[str, Any]

    def under(self, options: Mapping[str, Any]) -> "Endpoint":
        return Endpoint(self.api, overlay(self.options, options))

    def over(self, defaults: Mapping[str, Any]) -> "Endpoint":
        return Endpoint(self.api, overlay(defaults, self.options))


class Target(msgspec.Struct, frozen=True):
    """Everything that a codec may know about where a request goes."""

    provider: str
    api: Api
    model: str
    base_url: str
    preset: Preset
    options: ModelOptions
    issuer: str
    """Signatures are valid only where this is the same."""
    drops_unbound_thinking: bool = False

    @property
    def label(self) -> str:
        return f"{self.provider}/{self.model}"

    def rates_in(self, prices: Mapping[str, Rates]) -> Rates | None:
        """The user's own, which win over the price list."""
        free = Rates(0, 0) if self.provider == "simulator" else None
        return prices.get(self.label) or prices.get(self.model) or free


def overlay(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """`upper` wins, at every depth of nested dicts. Neither is changed."""
    merged = dict(lower)
    for name, value in upper.items():
        below = merged.get(name)
        merged[name] = overlay(below, value) if isinstance(value, dict) and isinstance(below, dict) else value
    return merged


def read_endpoint(name: str) -> Endpoint:
    if not isinstance(name, str):
        raise ConfigError(f"A model's name is text, such as openai/gpt-5.6, not {type(name).__name__}.")
    name = as_uri(name)
    if ":" not in name.partition("?")[0]:
        shown = name.partition("?")[0]
        example = shown if re.fullmatch(r"[\w.-]+", shown) else "gpt-5.6"
        raise ConfigError(f"'{shown}' is not provider/model, such as openai/{example}, nor an endpoint URI.")
    scheme, operation, written = parse_uri(name)
    return endpoint_for(scheme, operation).under(read_options(ModelOptions, written, in_uri=True))


def as_uri(name: str) -> str:
    """A short name as the URI that means the same: an `llm:` with no operation asks for the provider's best."""
    if (short := _SHORT_NAME.fullmatch(name.strip())) is None:
        return name
    return f"llm:?provider={short[1]}&model={quote(short[2], safe='')}&{short[3] or ''}"


def endpoint_for(scheme: str, operation: str) -> Endpoint:
    if scheme not in OPERATIONS:
        raise ConfigError(
            f"Unknown model scheme '{scheme}'. {suggest(scheme, OPERATIONS)} Or write provider/model."
        )
    if scheme == "llm" and not operation:
        return Endpoint(None, {})
    if operation not in OPERATIONS[scheme]:
        raise ConfigError(
            f"Unknown operation '{operation}' for {scheme}. {suggest(operation, OPERATIONS[scheme])}"
        )
    return Endpoint(
        OPERATIONS[scheme][operation], {} if scheme in ("llm", "openai") else {"provider": scheme}
    )


def resolve(endpoint: Endpoint, presets: Presets) -> Target:
    for name, value in endpoint.options.items():
        if isinstance(value, str) and (litellms := re.fullmatch(r"os\.environ/(\w+)", value)):
            raise ConfigError(
                f"Option '{name}': an environment variable is written {{{{env:{litellms[1]}}}}}."
            )
    options = ModelOptions(**endpoint.options)
    provider = options.provider or _implied_provider(options, presets)
    vendor = presets.resolve(provider)
    api = endpoint.api or vendor.api
    if options.api_format == "ollama":
        api = "ollama"
    elif api.startswith("openai") and not (vendor.api.startswith("openai") or vendor.openai_compatible):
        api = vendor.api
    model = options.embedding_model if api == "openai-embeddings" else None
    if not (model := model or options.model or options.embedding_model):
        raise ConfigError("The endpoint needs a model: add model=NAME.")
    preset = presets.resolve(provider, api, model)
    for cloud, names in _CLOUD_OPTIONS.items():
        if misplaced := next(
            (name for name in names if cloud != preset.cloud and getattr(options, name)), None
        ):
            raise ConfigError(
                f"Option '{misplaced}' is for {cloud} endpoints, and means nothing to {provider}."
            )
    base_url = _base_url(provider, preset, options)
    # One format at two hosts has two signers. Vertex AI's and Bedrock's regions are one signer.
    signer = [provider, api]
    if options.base_url or preset.base_url_variable:
        signer.append(urlsplit(base_url).hostname or "")
    if preset.signs_per_model:
        signer.append(model)
    return Target(provider, api, model, base_url, preset, options, issuer=" ".join(signer))


def _implied_provider(options: ModelOptions, presets: Presets) -> str:
    if options.api_format == "ollama":
        return "ollama"
    # OPENAI_API_KEY goes to another address only when provider=openai is written.
    if options.base_url and options.base_url.rstrip("/") != presets.resolve("openai").base_url:
        return "custom"
    return "openai"


def _base_url(provider: str, preset: Preset, options: ModelOptions) -> str:
    variable = preset.base_url_variable
    url = (options.base_url or (variable and os.environ.get(variable)) or preset.base_url).strip().rstrip("/")
    if preset.cloud:
        url = cloud_base_url(preset.cloud, url, options)
    if not url:
        raise ConfigError(f"{provider} needs an address: set baseUrl{f' or {variable}' if variable else ''}.")
    try:
        parts = urlsplit(url)
        fit = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        fit = False
    if not fit or "@" in parts.netloc or parts.query or parts.fragment or re.search(r"\s", url):
        raise ConfigError(
            "baseUrl must look like https://host/v1, with no password or query. "
            "Credentials go in apiKey or additionalHeader."
        )
    if path := re.search(r"/(chat/completions|responses|messages|embeddings|api/chat)$", url):
        raise ConfigError(f"baseUrl is the part before {path[0]}. Leave that off.")
    return url
