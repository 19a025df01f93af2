"""Each agent under test, behind one coroutine: `run` gives the final text, after the mock's tool calls."""

from benchmarks.clients import Client, Floor, Ours, openai_client, pydantic_ai_model
from benchmarks.inputs import ANSWER

PROMPT = "Please look up order EU-4411 and tell me where it is."


class Shop:
    """The back end. The mock answers even if a tool has failed, so the calls that arrive here are counted."""

    lookups = 0
    result = "Order EU-4411 is on its way."


async def get_order(order_id: str) -> str:
    """Looks up an order."""
    Shop.lookups += order_id == "EU-4411"
    return Shop.result


async def run_checked(agent: Client, tool_calls: int, number: int) -> None:
    expected = Shop.lookups + tool_calls
    assert await agent.run(number) == ANSWER
    assert Shop.lookups == expected, "The tool did not run once for each call."


class OurAgent(Client):
    read_only = True

    def __init__(self, url, store="sqlite:///state.db"):
        from cameleer_llm import Agent, tool

        tools = [tool(get_order, read_only=self.read_only)]
        self.agent = Agent(Ours(url).model, tools=tools, max_turns=1000, store=store)

    async def run(self, number):
        return (await self.agent.run(f"{number} {PROMPT}")).text


class OurJournaledAgent(OurAgent):
    read_only = False


class BareLoop(Floor):
    """The floor: the same turns with no framework."""

    async def run(self, number):
        parameters = {
            "type": "object",
            "properties": {"order_id": {"type": "string"}},
            "required": ["order_id"],
        }
        function = {"name": "get_order", "description": get_order.__doc__, "parameters": parameters}
        tools = [{"type": "function", "function": function}]
        history = [{"role": "user", "content": f"{number} {PROMPT}"}]
        while True:
            async with self.post(messages=history, tools=tools) as response:
                message = self.floors.decode(await response.read())["choices"][0]["message"]
            if "tool_calls" not in message:
                return message["content"]
            [call] = message["tool_calls"]
            result = await self.call_tool(self.floors.decode(call["function"]["arguments"]))
            history += [message, {"role": "tool", "tool_call_id": call["id"], "content": result}]

    async def call_tool(self, arguments):
        return await get_order(**arguments)


class TwoSyncs(Client):
    """No agent: two commits that wait for the disk, as an effect's claim and its result do."""

    def __init__(self, url):
        from benchmarks.floors import synced_writer

        self.commit = synced_writer("sqlite")

    async def run(self, number):
        self.commit("claim")
        self.commit(await get_order("EU-4411"))
        return ANSWER


class SyncedLoop(BareLoop):
    def __init__(self, url, store="sqlite"):
        from benchmarks.floors import synced_writer

        super().__init__(url)
        self.commit = synced_writer(store)

    async def call_tool(self, arguments):
        self.commit(str(arguments))
        result = await get_order(**arguments)
        self.commit(result)
        return result


class OpenAIAgents(Client):
    peers = "libraries"

    def __init__(self, url):
        import agents

        agents.set_tracing_disabled(True)
        model = agents.OpenAIChatCompletionsModel("gpt-4.1", openai_client(url))
        self.agent = agents.Agent("support", model=model, tools=[agents.function_tool(get_order)])
        self.runner = agents.Runner

    async def run(self, number):
        return (await self.runner.run(self.agent, f"{number} {PROMPT}")).final_output


class PydanticAI(Client):
    peers = "libraries"

    def __init__(self, url):
        from pydantic_ai import Agent

        self.agent = Agent(pydantic_ai_model(url), tools=[get_order])

    async def run(self, number):
        return (await self.agent.run(f"{number} {PROMPT}")).output


AGENTS = {
    "ours": OurAgent,
    "ours, journaled": OurJournaledAgent,
    "two syncs": TwoSyncs,
    "openai-agents": OpenAIAgents,
    "pydantic-ai": PydanticAI,
    "floor": BareLoop,
    "floor, with syncs": SyncedLoop,
}
