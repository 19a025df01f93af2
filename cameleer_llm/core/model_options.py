"""The options of a model endpoint. docs/options.md is generated from this file."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from cameleer_llm.core.options import Duration, Options, Secret

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class CallOptions(Options, frozen=True):
    """Shape one call. An endpoint gives their defaults, and a call may override them."""

    habits: ClassVar[Mapping[str, str]] = {
        name: advice
        for advice, names in {
            "Write base_url, on the model.": "apibase",
            "Call model.stream(...), or in a route write streaming=true.": "stream streaming streamoptions",
            "Pass output=, a type or a JSON Schema.": "responseformat responsemodel textformat",
            "Write response_cache='exact', on the model.": "cache caching",
            "Write request_timeout, on the model.": "timeout",
            "Write max_retries, on the model.": "numretries retries",
            "Write fallback_models, on the model.": "fallbacks",
            "Write max_tokens.": "maxcompletiontokens maxoutputtokens",
            "Write additional_header, on the model.": "extraheaders defaultheaders headers",
            "Other fields of the body go in additional_body_property.": (
                "extrabody frequencypenalty presencepenalty topk logitbias logprobs n user metadata servicetier"
            ),
        }.items()
        for name in names.split()
    }

    system_message: Annotated[str | None, "The system prompt. `system=` for short."] = None
    developer_message: Annotated[str | None, "A developer message, after the system prompt."] = None
    max_tokens: Annotated[int | None, "Limit on output, reasoning included.", Meta(ge=1)] = None
    temperature: Annotated[float | None, "Sampling temperature.", Meta(ge=0)] = None
    top_p: Annotated[float | None, "Nucleus sampling.", Meta(ge=0, le=1)] = None
    stop: Annotated[tuple[str, ...], "Sequences that end the answer."] = ()
    seed: Annotated[int | None, "Sampling seed."] = None
    reasoning_effort: Annotated[Effort | None, "How hard the model thinks."] = None
    thinking_budget: Annotated[int | None, "Thinking tokens, for Claude and Gemini.", Meta(ge=0)] = None
    show_reasoning: Annotated[bool, "Ask for reasoning text from models that hide it by default."] = False
    tool_choice: Annotated[str | None, "`auto`, `none`, `required` or a tool's name."] = None
    parallel_tool_calls: Annotated[bool | None, "`false` allows one tool call a turn."] = None
    previous_response_id: Annotated[str | None, "Responses: the stored reply to continue from."] = None
    conversation_id: Annotated[str | None, "Responses: the stored conversation to continue."] = None
    store: Annotated[bool | None, "Responses: let the provider keep the reply. Off unless continuing."] = None
    additional_body_property: Annotated[
        dict[str, Any],
        "More fields for the request body. A dot nests: `additionalBodyProperty.options.num_ctx=8192`.",
    ] = {}  # noqa: RUF012


class ReliabilityOptions(CallOptions, frozen=True):
    """Hold for an endpoint and, unless they set their own, for its fallbacks."""

    max_retries: Annotated[
        int, "Retries of 408, 409, 425, 429, 5xx, timeouts and resets.", Meta(ge=0, le=100)
    ] = 2
    retry_delay: Annotated[Duration, "The first back-off. It doubles on each retry, up to 10 s."] = Duration(
        0.5
    )
    connect_timeout: Annotated[Duration | None, "Limit on making a connection. Default 10 s."] = None
    read_timeout: Annotated[
        Duration | None, "Limit on silence from the provider. Default `requestTimeout` if set, else 10 min."
    ] = None
    write_timeout: Annotated[Duration | None, "Added to `readTimeout` while the request is being sent."] = (
        None
    )
    request_timeout: Annotated[Duration | None, "Limit on one attempt, to its last byte. Default 1 h."] = None
    http2: Annotated[bool, "Use HTTP/2, through httpx."] = False
    http_client: Annotated[object, "Python only: your own `httpx.AsyncClient`. It is not closed."] = None
    dimensions: Annotated[int | None, "Embeddings: the length of each vector.", Meta(ge=1)] = None


class ModelOptions(ReliabilityOptions, frozen=True):
    """Belong to one endpoint. A fallback inherits none of them."""

    model: Annotated[str | None, "The provider's name for the model; on Azure, the deployment."] = None
    embedding_model: Annotated[str | None, "Camel's name for `model` on an `embeddings` endpoint."] = None
    provider: Annotated[str | None, "A preset, for `llm:` and `openai:`. Default `openai`."] = None
    api_format: Annotated[Literal["openai", "ollama"], "`ollama` speaks Ollama's own `/api/chat`."] = "openai"
    base_url: Annotated[Secret | None, "Replaces the preset's URL."] = None
    api_key: Annotated[Secret | None, "With it, no other credentials are looked up."] = None
    additional_header: Annotated[dict[str, Secret], "More request headers: `additionalHeader.X-Team=a`."] = {}  # noqa: RUF012
    json_schema: Annotated[str | None, "A JSON Schema for every answer. In a route, `resource:` works."] = (
        None
    )
    fallback_models: Annotated[
        object, "Models to try in order: a list, or comma-separated. In a URI, write their `&` as `%26`."
    ] = None
    response_cache: Annotated[
        Literal["off", "exact"], "`exact` answers an identical request from memory."
    ] = "off"
    response_cache_ttl: Annotated[Duration, "How long a cached answer is used."] = Duration(300)
    response_cache_size: Annotated[int, "Answers kept; the oldest goes first.", Meta(ge=1)] = 1000
    coalesce: Annotated[bool, "Identical requests in flight together share one call."] = False
    prompt_caching: Annotated[
        Literal["auto", "true", "false", "off"],
        "Add cache breakpoints. `auto` is on for Anthropic, off for Bedrock.",
    ] = "auto"
    prompt_cache_ttl: Annotated[Literal["5m", "1h"], "How long the provider keeps those prefixes."] = "5m"
    encoding_format: Annotated[
        Literal["base64", "float"] | None, "Embeddings: the form on the wire. Vectors are floats either way."
    ] = None
    credential: Annotated[
        object, "Python only: an azure-identity or google-auth credential, or a boto3 session."
    ] = None
    api_version: Annotated[str | None, "Azure: use the dated API instead of v1."] = None
    entra_id: Annotated[
        bool, "Azure: sign in with `DefaultAzureCredential`. Implied by `AZURE_CLIENT_ID` with no key."
    ] = False
    token_scope: Annotated[str | None, "Azure: the Entra ID scope."] = None
    region: Annotated[str | None, "Bedrock. Default `AWS_REGION`, `AWS_DEFAULT_REGION` or the profile's."] = (
        None
    )
    profile: Annotated[str | None, "Bedrock: the AWS profile."] = None
    access_key: Annotated[Secret | None, "Bedrock: an access key id, with `secretKey`."] = None
    secret_key: Annotated[Secret | None, "Bedrock: the secret access key."] = None
    session_token: Annotated[Secret | None, "Bedrock: the token of temporary credentials."] = None
    guardrail_identifier: Annotated[str | None, "Bedrock: the guardrail to apply."] = None
    guardrail_version: Annotated[str, "Bedrock: the guardrail's version."] = "DRAFT"
    guardrail_trace: Annotated[bool, "Bedrock: put the guardrail's findings in `reply.raw`."] = False
    project: Annotated[str | None, "Vertex AI. Default `GOOGLE_CLOUD_PROJECT` or the service account's."] = (
        None
    )
    location: Annotated[str | None, "Vertex AI. Default `GOOGLE_CLOUD_LOCATION`, else `global`."] = None
    service_account_key: Annotated[
        Secret | None, "Vertex AI: a service account's JSON file. Default: application default credentials."
    ] = None
