"""OpenAI Responses."""

from cameleer_llm.providers.codec import WireFormat, with_model
from cameleer_llm.providers.openai_chat.request import openai_url
from cameleer_llm.providers.openai_responses import relay, reply, request, stream
from cameleer_llm.providers.schemas import openai_output

FORMAT = WireFormat(
    url=lambda target, streamed: openai_url(target, "responses"),
    encode=request.encode,
    decode=reply.decode,
    stream_decoder=stream.ResponsesStream,
    output_format=openai_output,
    pass_through=with_model,
    relay=relay.ResponsesRelay,
    history_fields=("instructions", "input"),
    lacks=("thinking_budget", "stop", "seed"),
)
