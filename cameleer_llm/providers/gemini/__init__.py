"""Google's generateContent, on the Gemini API and on Vertex AI."""

from cameleer_llm.providers.codec import WireFormat
from cameleer_llm.providers.gemini import reply, request, stream
from cameleer_llm.providers.schemas import gemini_output

FORMAT = WireFormat(
    url=lambda target, streamed: request.model_url(
        target, "streamGenerateContent?alt=sse" if streamed else "generateContent"
    ),
    encode=request.encode,
    decode=reply.decode,
    stream_decoder=stream.GeminiStream,
    output_format=gemini_output,
    system_apart=True,
    lacks=("parallel_tool_calls", "previous_response_id", "conversation_id"),
)
