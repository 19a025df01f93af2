"""Agent frameworks finish a tool run through the gateway, unmodified. Run by `make test-frameworks`."""

import os
from importlib.util import find_spec

import pytest

from cameleer_llm.testing import Answer
from tests.gateway.sdks import FORMATS, OWN_API, gateway
from tests.gateway.test_matrix import MODELS, SIGNED

os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OTEL_SDK_DISABLED="true",
)
if not all(map(find_spec, ("agents", "pydantic_ai", "langchain"))):
    pytest.skip("The frameworks are not installed", allow_module_level=True)

QUESTION = "What is the weather in Oslo?"


def weather(city: str) -> str:
    """Today's weather."""
    return f"Sunny in {city}"


async def openai_agents(url, form, streamed):
    import agents
    from openai import AsyncOpenAI

    agents.set_tracing_disabled(True)
    kind = agents.OpenAIChatCompletionsModel if form == "chat" else agents.OpenAIResponsesModel
    async with AsyncOpenAI(base_url=f"{url}/v1", api_key="unused") as client:
        agent = agents.Agent("forecaster", model=kind("m", client), tools=[agents.function_tool(weather)])
        if not streamed:
            return (await agents.Runner.run(agent, QUESTION)).final_output
        run = agents.Runner.run_streamed(agent, QUESTION)
        async for _ in run.stream_events():
            pass
        return run.final_output


async def pydantic_ai(url, form, streamed):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if form == "messages":
        model = AnthropicModel("m", provider=AnthropicProvider(base_url=url, api_key="unused"))
    else:
        kind = OpenAIChatModel if form == "chat" else OpenAIResponsesModel
        model = kind("m", provider=OpenAIProvider(base_url=f"{url}/v1", api_key="unused"))

    async def drain(context, events):
        async for _ in events:
            pass

    agent = Agent(model, tools=[weather])
    return (await agent.run(QUESTION, event_stream_handler=drain if streamed else None)).output


async def langchain(url, form, streamed):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    settings = {"model": "m", "api_key": "unused", "streaming": streamed}
    if form == "messages":
        model = ChatAnthropic(base_url=url, **settings)
    else:
        model = ChatOpenAI(base_url=f"{url}/v1", use_responses_api=form == "responses", **settings)
    state = await create_agent(model, [weather]).ainvoke({"messages": [("user", QUESTION)]})
    return state["messages"][-1].text


RUNS = [(openai_agents, "chat"), (openai_agents, "responses")]
RUNS += [(run, form) for run in (pydantic_ai, langchain) for form in FORMATS]


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock"])
@pytest.mark.parametrize(("run", "form"), RUNS)
async def test_a_tool_run(sim, run, form, api, streamed):
    sim.script(
        Answer("Let me look.", reasoning="Hm.", tool_calls=[("weather", {"city": "Oslo"})]), "It is sunny."
    )
    async with gateway(m=sim.endpoint(api, MODELS.get(api, "sim-model"))) as served:
        assert await run(served.url, form, streamed) == "It is sunny."
    assert [request.rejected for request in sim.requests] == [None, None]
    sent = sim.requests[1].raw
    assert b"Sunny in Oslo" in sent
    if api != OWN_API[form]:  # In the provider's own format, what is sent back is up to the framework.
        assert SIGNED.get(api, b"") in sent
    assert b"__cml" not in sent and b"c2tpcF90aG91Z2h0" not in sent
