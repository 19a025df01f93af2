"""OpenAI Chat Completions, which most vendors also speak."""

from cameleer_llm.providers.codec import WireFormat
from cameleer_llm.providers.openai_chat import native, relay, reply, request, stream
from cameleer_llm.providers.schemas import openai_output

FORMAT = WireFormat(
    url=lambda target, streamed: request.openai_url(target, "chat/completions"),
    encode=request.encode,
    decode=reply.decode,
    stream_decoder=stream.ChatStream,
    output_format=openai_output,
    pass_through=native.pass_through,
    relay=relay.ChatRelay,
    history_fields=("messages",),
    lacks=("thinking_budget", "previous_response_id", "conversation_id"),
)
