"""Ollama's own /api/chat."""

from cameleer_llm.providers.codec import OutputFormat, WireFormat
from cameleer_llm.providers.ollama import reply, request

FORMAT = WireFormat(
    url=lambda target, streamed: request.ollama_url(target, "chat"),
    encode=request.encode,
    decode=reply.decode,
    stream_decoder=reply.OllamaStream,
    output_format=OutputFormat,
    streams_as_json=True,
    lacks=("thinking_budget", "parallel_tool_calls", "previous_response_id", "conversation_id"),
)
