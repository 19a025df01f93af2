"""Each agent under test, behind one coroutine: `run` gives the final text, after `rounds` tool calls."""

import tempfile
from pathlib import Path

PROMPT = "Please look up order EU-4411 and tell me where it is."


async def get_order(order_id: str) -> str:
    """Looks up an order."""
    return f"Order {order_id} is on its way."


class OurAgent:
    read_only = True

    def __init__(self, url, rounds=1):
        from cameleer_llm import Agent, Model, tool

        self.model = Model(f"llm:chat-completion?model=rounds-{rounds}", base_url=f"{url}/v1", api_key="key")
        self.tools = [tool(get_order, read_only=self.read_only)]
        # Beside the benchmarks, since /tmp may be in memory.
        self.folder = tempfile.TemporaryDirectory(dir=Path(__file__).parent, prefix=".store")
        self.agent = Agent(
            self.model, tools=self.tools, max_turns=1000, store=f"sqlite:///{self.folder.name}/s.db"
        )

    async def run(self, number):
        return (await self.agent.run(f"{number} {PROMPT}")).text


class OurJournaledAgent(OurAgent):
    read_only = False


class HandLoop(OurAgent):
    """The same turns through `Model` alone: what it costs to send the history."""

    async def run(self, number):
        from cameleer_llm import Message

        history = [Message.user(f"{number} {PROMPT}")]
        while calls := (reply := await self.model.complete(history, tools=self.tools)).tool_calls:
            history += [reply.message, Message.tool(calls[0].id, await get_order(**calls[0].arguments))]
        return reply.text


class TwoSyncs(OurAgent):
    """No agent: two commits that wait for the disk, as the claim and the result do."""

    def __init__(self, url, rounds=1):
        import sqlite3

        super().__init__(url)
        self.database = sqlite3.connect(f"{self.folder.name}/syncs.db", isolation_level=None)
        self.database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (n)"
        )

    async def run(self, number):
        from canned import ANSWER

        for _ in range(2):
            self.database.execute("INSERT INTO t VALUES (?)", [number])
        return ANSWER


def openai_client(url):
    import openai

    return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key", http_client=openai.DefaultAioHttpClient())


class OpenAIAgents:
    def __init__(self, url, rounds=1):
        import agents

        agents.set_tracing_disabled(True)
        model = agents.OpenAIChatCompletionsModel(f"rounds-{rounds}", openai_client(url))
        self.agent = agents.Agent("support", model=model, tools=[agents.function_tool(get_order)])
        self.runner = agents.Runner

    async def run(self, number):
        return (await self.runner.run(self.agent, f"{number} {PROMPT}")).final_output


class PydanticAI:
    def __init__(self, url, rounds=1):
        from pydantic_ai import Agent
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        model = OpenAIChatModel(f"rounds-{rounds}", provider=OpenAIProvider(openai_client=openai_client(url)))
        self.agent = Agent(model, tools=[get_order])

    async def run(self, number):
        return (await self.agent.run(f"{number} {PROMPT}")).output
