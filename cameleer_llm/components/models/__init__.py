"""Model endpoints: llm:, openai:, azure-openai:, anthropic:, gemini:, google-vertexai: and aws-bedrock:."""

from cameleer_llm.components.models.chat import Chat
from cameleer_llm.components.models.embeddings import Embed
from cameleer_llm.components.models.endpoint import ModelEndpoint, RouteModelOptions
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.engine import Component, Endpoint, Processor


def produce(endpoint: Endpoint) -> Processor:
    models = ModelEndpoint(endpoint)
    options = models.options
    if endpoint.uri.path == "embeddings":
        return Embed(models)
    if not (options.agent or options.tags or options.mcp_server):
        if options.run_id or options.on_complete:
            raise ConfigError("runId and onComplete are for an endpoint with tools: add tags=.")
        return Chat(models, endpoint)
    from cameleer_llm.components.agents.chat import ChatOfferingTools, ChatWithTools

    return (ChatWithTools if options.auto_tool_execution else ChatOfferingTools)(models, endpoint)


component = Component(producer=produce, path="operation", options=RouteModelOptions, read_only=True)
