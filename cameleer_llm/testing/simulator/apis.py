"""Where each API lives: the paths that the simulator serves, and the endpoint URIs that lead to them."""

import re
from urllib.parse import quote, unquote, urlencode

from cameleer_llm.testing.simulator.anthropic import Messages
from cameleer_llm.testing.simulator.bedrock import Converse
from cameleer_llm.testing.simulator.gemini import BatchEmbedContents, EmbedContent, GenerateContent, Predict
from cameleer_llm.testing.simulator.ollama import OllamaChat, OllamaEmbed
from cameleer_llm.testing.simulator.openai import Embeddings
from cameleer_llm.testing.simulator.openai_chat import Chat
from cameleer_llm.testing.simulator.openai_responses import Responses
from cameleer_llm.testing.simulator.wire import Wire

# An endpoint, the path of its base URL, and the options it needs.
ENDPOINTS: dict[str, tuple[str, str, dict[str, str]]] = {
    "openai-chat": ("llm:chat-completion", "/v1", {}),
    "openai-responses": ("llm:responses", "/v1", {}),
    "openai-embeddings": ("llm:embeddings", "/v1", {}),
    "ollama": ("llm:chat-completion", "", {"apiFormat": "ollama"}),
    "anthropic": ("anthropic:messages", "", {}),
    "gemini": ("gemini:generate-content", "", {}),
    "vertex": ("google-vertexai:generate-content", "", {"project": "sim", "location": "global"}),
    "bedrock": ("aws-bedrock:converse", "", {"region": "us-east-1"}),
    "azure": ("azure-openai:chat-completion", "", {}),
}

# How a path ends. The group, if any, is the model.
PATHS: list[tuple[str, str, type[Wire]]] = [
    (r"(?:/deployments/([^/]+))?/chat/completions$", "openai-chat", Chat),
    (r"/responses$", "openai-responses", Responses),
    (r"(?:/deployments/([^/]+))?/embeddings$", "openai-embeddings", Embeddings),
    (r"/messages$", "anthropic", Messages),
    (r"/models/([^/]+):(?:generateContent|streamGenerateContent)$", "gemini", GenerateContent),
    (r"/models/([^/]+):batchEmbedContents$", "gemini", BatchEmbedContents),
    (r"/models/([^/]+):embedContent$", "gemini", EmbedContent),
    (r"/models/([^/]+):predict$", "vertex", Predict),
    (r"/model/([^/]+)/converse(?:-stream)?$", "bedrock", Converse),
    (r"/api/chat$", "ollama", OllamaChat),
    (r"/api/embed$", "ollama", OllamaEmbed),
]


def endpoint_uri(api: str, url: str, options: dict[str, object]) -> str:
    if api not in ENDPOINTS:
        raise ValueError(f"The simulator has no API {api!r}; it has {', '.join(ENDPOINTS)}")
    endpoint, base_path, needed = ENDPOINTS[api]
    query = {
        re.sub("_(.)", lambda found: found[1].upper(), name): str(value).lower()
        if isinstance(value, bool)
        else value
        for name, value in {"baseUrl": url + base_path, **needed, **options}.items()
    }
    given = {name: value for name, value in query.items() if value is not None}
    return f"{endpoint}?{urlencode(given, safe=':/', quote_via=quote)}"


def find_api(raw_path: str) -> tuple[str, type[Wire], str | None] | None:
    """The API's name, its format and the model that the path names."""
    for pattern, api, wire in PATHS:
        if found := re.search(pattern, raw_path):
            if api == "gemini" and "/publishers/" in raw_path:
                api = "vertex"
            elif api.startswith("openai") and re.search("/openai/(v1/|deployments/|responses)", raw_path):
                api = "azure"
            return api, wire, unquote(found[1]) if found.lastindex else None
    return None
