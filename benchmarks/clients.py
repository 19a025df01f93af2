"""Each client under test, behind the same two coroutines: `call` gives the text, and `stream` its pieces.

Each imports its library as it is built, so that this module loads in any environment, and the import can be timed.
"""

from functools import partial
from pathlib import Path

from benchmarks.inputs import anthropic_tools


class Client:
    peers = ""
    """The peers' environment that it runs in, if not ours."""
    native_messages = native_tools = staticmethod(list)


class Ours(Client):
    uri, name = "llm:chat-completion?provider=openai", "gpt-4.1"

    def __init__(self, url, **options):
        from cameleer_llm import Model

        self.model = Model(self.uri, model=self.name, base_url=f"{url}/v1", api_key="key", **options)

    async def call(self, messages, tools):
        return (await self.model.complete(messages, tools=tools)).text

    async def stream(self, messages):
        async with self.model.stream(messages) as stream:
            return [text async for text in stream.text()]


class OursAnthropic(Ours):
    uri, name = "anthropic:messages", "claude-opus-5"


class OursCached(Ours):
    def __init__(self, url):
        super().__init__(url, response_cache="exact")


class Floor(Client):
    """aiohttp and msgspec, with no features at all."""

    def __init__(self, url):
        from benchmarks import floors

        self.floors, self.session, self.url = floors, floors.session(), f"{url}/v1/chat/completions"

    def post(self, **body):
        return self.session.post(self.url, data=self.floors.encode({"model": "gpt-4.1", **body}))

    async def call(self, messages, tools):
        async with self.post(messages=messages, tools=tools) as response:
            return self.floors.decode(await response.read())["choices"][0]["message"]["content"]

    async def stream(self, messages):
        async with self.post(messages=messages, stream=True) as response:
            return [
                choice["delta"].get("content", "")
                async for _, texts in self.floors.batches(response)
                for text in texts
                for choice in self.floors.decode(text)["choices"]
            ]


def openai_client(url):
    import openai

    return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key", http_client=openai.DefaultAioHttpClient())


class OpenAI(Client):
    peers = "libraries"

    def __init__(self, url):
        self.create, self.name = openai_client(url).chat.completions.create, "gpt-4.1"

    async def call(self, messages, tools):
        reply = await self.create(model=self.name, messages=messages, **({"tools": tools} if tools else {}))
        return reply.choices[0].message.content

    async def stream(self, messages):
        chunks = await self.create(model=self.name, messages=messages, stream=True)
        return [chunk.choices[0].delta.content or "" async for chunk in chunks if chunk.choices]


class LiteLLM(OpenAI):
    peers = "litellm"

    def __init__(self, url):
        import litellm

        self.create = partial(litellm.acompletion, api_base=f"{url}/v1", api_key="key")
        self.name = "openai/gpt-4.1"


def pydantic_ai_model(url):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel("gpt-4.1", provider=OpenAIProvider(openai_client=openai_client(url)))


class PydanticAI(Client):
    """Its direct requests, which skip the agent. It is handed its own types, which are made untimed."""

    peers = "libraries"

    def __init__(self, url):
        from pydantic_ai import direct, messages

        self.model, self.direct, self.types = pydantic_ai_model(url), direct, messages

    def native_messages(self, messages):
        types = self.types
        return [
            types.ModelRequest.user_text_prompt(message["content"])
            if message["role"] == "user"
            else types.ModelResponse([types.TextPart(message["content"])])
            for message in messages
        ]

    @staticmethod
    def native_tools(tools):
        from pydantic_ai.models import ModelRequestParameters
        from pydantic_ai.tools import ToolDefinition

        definitions = [
            ToolDefinition(
                name=f["name"], description=f["description"], parameters_json_schema=f["parameters"]
            )
            for f in (tool["function"] for tool in tools)
        ]
        return ModelRequestParameters(function_tools=definitions)

    async def call(self, messages, tools):
        return (await self.direct.model_request(self.model, messages, model_request_parameters=tools)).text

    async def stream(self, messages):
        async with self.direct.model_request_stream(self.model, messages) as events:
            async for _ in events:
                pass
            return [events.get().text]


class Anthropic(Client):
    peers = "libraries"
    native_tools = staticmethod(anthropic_tools)

    def __init__(self, url):
        import anthropic

        client = anthropic.AsyncAnthropic(
            base_url=url, api_key="key", http_client=anthropic.DefaultAioHttpClient()
        )
        self.create, self.name = client.messages.create, "claude-opus-5"

    async def call(self, messages, tools):
        reply = await self.create(
            model=self.name, max_tokens=1024, messages=messages, **({"tools": tools} if tools else {})
        )
        return reply.content[0].text

    async def stream(self, messages):
        events = await self.create(model=self.name, max_tokens=1024, messages=messages, stream=True)
        return [event.delta.text async for event in events if event.type == "content_block_delta"]


def tensorzero_config(url):
    return (
        "[gateway]\nobservability.enabled = false\ndisable_pseudonymous_usage_analytics = true\n"
        '[models.mock]\nrouting = ["mock"]\n[models.mock.providers.mock]\ntype = "openai"\n'
        f'model_name = "gpt-4.1"\napi_base = "{url}/v1"\napi_key_location = "none"\n'
    )


class TensorZero(Client):
    peers = "libraries"

    def __init__(self, url):
        from tensorzero import AsyncTensorZeroGateway

        config = Path("tensorzero.toml")
        config.write_text(tensorzero_config(url))
        self.gateway = AsyncTensorZeroGateway.build_embedded(config_file=str(config), async_setup=False)

    @staticmethod
    def native_tools(tools):
        return [tool["function"] for tool in tools]

    async def call(self, messages, tools):
        reply = await self.gateway.inference(
            model_name="mock", input={"messages": messages}, additional_tools=tools
        )
        return reply.content[0].text

    async def stream(self, messages):
        chunks = await self.gateway.inference(model_name="mock", input={"messages": messages}, stream=True)
        return [block.text async for chunk in chunks for block in chunk.content]


CLIENTS = {
    "ours": Ours,
    "ours, Anthropic format": OursAnthropic,
    "ours, cached": OursCached,
    "openai": OpenAI,
    "anthropic": Anthropic,
    "pydantic-ai": PydanticAI,
    "TensorZero": TensorZero,
    "LiteLLM": LiteLLM,
    "floor": Floor,
}
