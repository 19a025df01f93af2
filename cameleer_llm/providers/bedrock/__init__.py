"""Amazon Bedrock's Converse and ConverseStream."""

from urllib.parse import quote

from cameleer_llm.providers.bedrock import reply, request, stream
from cameleer_llm.providers.claude import drop_unbound_thinking
from cameleer_llm.providers.codec import WireFormat
from cameleer_llm.providers.schemas import claude_output

FORMAT = WireFormat(
    url=lambda target, streamed: (
        f"{target.base_url}/model/{quote(target.model, safe='')}/converse{'-stream' if streamed else ''}"
    ),
    encode=request.encode,
    decode=reply.decode,
    stream_decoder=stream.ConverseStream,
    output_format=claude_output,
    system_apart=True,
    lacks=("seed", "parallel_tool_calls", "previous_response_id", "conversation_id"),
    recover=drop_unbound_thinking,
)
