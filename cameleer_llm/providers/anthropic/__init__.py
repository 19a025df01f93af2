"""Anthropic Messages."""

from cameleer_llm.providers.anthropic import relay, reply, request, stream
from cameleer_llm.providers.claude import drop_unbound_thinking
from cameleer_llm.providers.codec import WireFormat, with_model
from cameleer_llm.providers.schemas import claude_output

FORMAT = WireFormat(
    url=lambda target, streamed: f"{target.base_url.removesuffix('/v1')}/v1/messages",
    encode=request.encode,
    decode=reply.decode,
    stream_decoder=stream.MessagesStream,
    output_format=claude_output,
    system_apart=True,
    pass_through=with_model,
    relay=relay.MessagesRelay,
    history_fields=("system", "messages"),
    lacks=("seed", "previous_response_id", "conversation_id"),
    recover=drop_unbound_thinking,
)
