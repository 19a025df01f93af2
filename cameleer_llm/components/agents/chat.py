"""A model endpoint that has tools: how its run's end becomes the message."""

from collections.abc import AsyncGenerator

import msgspec

from cameleer_llm.agent.outcomes import Outcome
from cameleer_llm.agent.run import Run
from cameleer_llm.agent.streams import RunStream
from cameleer_llm.components.agents.tool_step import ToolStep
from cameleer_llm.components.agents.toolbox import Toolbox
from cameleer_llm.components.models.chat import Chat, hosted_tools
from cameleer_llm.components.models.endpoint import ModelEndpoint
from cameleer_llm.components.models.headers import report_reply, set_headers, spending
from cameleer_llm.components.models.prompts import Question
from cameleer_llm.components.models.thinking import ThinkingFilter
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.stream import TextDelta
from cameleer_llm.engine import Endpoint, Exchange


class ChatWithTools(Chat):
    def __init__(self, models: ModelEndpoint, endpoint: Endpoint) -> None:
        super().__init__(models, endpoint)
        self._step = ToolStep(models, endpoint, hosted_tools(models.options))

    async def answer(self, exchange: Exchange, question: Question) -> None:
        self._end(exchange, question, await self._step.run(exchange, question, None))

    async def chunks(self, exchange: Exchange, question: Question) -> AsyncGenerator[str]:
        """Opens at the first text. A run that ends or waits before any gives an ordinary body."""
        # A structured answer may be asked for again, so only the one that fits is passed on.
        passes_text, is_open = not self._models.output(question.chosen), False
        thinking = ThinkingFilter(active=question.strips_thinking)
        async with RunStream(lambda listener: self._step.run(exchange, question, listener)) as stream:
            async for event in stream:
                if isinstance(event, Outcome):  # The next turn may think again.
                    thinking = ThinkingFilter(active=question.strips_thinking)
                elif passes_text and isinstance(event, TextDelta) and (text := thinking.feed(event.text)):
                    if not is_open:
                        is_open = True
                        yield ""
                    yield text
        run = stream.run
        if not is_open:
            self._end(exchange, question, run)
            return
        if held_back := thinking.end():
            yield held_back
        if run.status == "waiting" or run.messages[-1].role == "tool":
            yield f"\n{self._body(run, ThinkingFilter(active=False))}"
        self._report(exchange, run, thinking)

    def _end(self, exchange: Exchange, question: Question, run: Run) -> None:
        thinking = ThinkingFilter(active=question.strips_thinking)
        exchange.body = self._body(run, thinking)
        self._report(exchange, run, thinking)

    def _body(self, run: Run, thinking: ThinkingFilter) -> str:
        if run.status == "waiting":
            return msgspec.json.encode({"id": run.id, "status": run.status, "pending": run.pending}).decode()
        return self._step.answer_in(run.transcript, thinking)

    def _report(self, exchange: Exchange, run: Run, thinking: ThinkingFilter) -> None:
        if reply := run.transcript.last_reply:
            report_reply(exchange, reply, self._options, thinking.thought)
        usage = run.usage
        totals = {
            "CamelAiRunId": run.id,
            "CamelAiRunStatus": run.status,
            **spending(usage, run.cost),
            "CamelOpenAIAgenticPromptTokens": usage.input_tokens,
            "CamelOpenAIAgenticCompletionTokens": usage.output_tokens,
            "CamelOpenAIAgenticTotalTokens": usage.total_tokens,
            "CamelOpenAIToolIterations": sum(bool(turn.message.tool_calls) for turn in run.turns),
            "CamelOpenAIMcpToolCalls": [call.tool for call in run.calls],
            "CamelOpenAIMcpReturnDirect": run.messages[-1].role == "tool",
        }
        set_headers(exchange, totals)
        if run.status == "waiting":
            # Only the run will go on, not the rest of the route.
            set_headers(exchange, {"CamelHttpResponseCode": 202, "Content-Type": "application/json"})
            exchange.stopped = True
        else:
            self._remember(exchange, run.messages)


class ChatOfferingTools(Chat):
    """With autoToolExecution=false: the model is shown the tools, and its calls become the body."""

    def __init__(self, models: ModelEndpoint, endpoint: Endpoint) -> None:
        super().__init__(models, endpoint)
        if models.options.streaming or models.options.chunk_processor or models.options.mcp_server:
            raise ConfigError("autoToolExecution=false goes with neither streaming nor mcpServer.")
        toolbox = endpoint.engine.shared(Toolbox)

        def find_tools() -> None:
            specs = [tool.spec for tool in toolbox.for_model(models.options.tags).values()]
            self._tools = [*hosted_tools(models.options), *specs]

        endpoint.after_load(find_tools)
