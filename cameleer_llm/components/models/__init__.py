"""Model endpoints: llm:, openai:, azure-openai:, anthropic:, gemini:, google-vertexai: and aws-bedrock:."""

from cameleer_llm.components.models.chat import Chat
from cameleer_llm.components.models.embeddings import Embed
from cameleer_llm.components.models.endpoint import ModelEndpoint, RouteModelOptions
from cameleer_llm.engine import Component, Endpoint, Processor


def produce(endpoint: Endpoint) -> Processor:
    models = ModelEndpoint(endpoint)
    return Embed(models) if endpoint.uri.path == "embeddings" else Chat(models, endpoint)


component = Component(producer=produce, path="operation", options=RouteModelOptions, read_only=True)
