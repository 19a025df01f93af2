"""A model endpoint that has tools: how its run's end becomes the message."""

from collections.abc import AsyncGenerator

import msgspec

from cameleer_llm.agent.run import Run
from cameleer_llm.agent.streams import RunStream
from cameleer_llm.components.agents.tool_step import ToolStep
from cameleer_llm.components.agents.toolbox import Toolbox
from cameleer_llm.components.models.chat import Chat, hosted_tools
from cameleer_llm.components.models.endpoint import ModelEndpoint
from cameleer_llm.components.models.headers import report_reply, set_headers
from cameleer_llm.components.models.prompts import Question
from cameleer_llm.components.models.thinking import ThinkingFilter
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.output import Output
from cameleer_llm.engine import Endpoint, Exchange


class ChatWithTools(Chat):
    def __init__(self, models: ModelEndpoint, endpoint: Endpoint) -> None:
        super().__init__(models, endpoint)
        self._step = ToolStep(models, endpoint, hosted_tools(models.options))

    async def answer(
        self, exchange: Exchange, question: Question, output: Output | None, thinking: ThinkingFilter
    ) -> None:
        run = await self._step.run(exchange, question, None)
        exchange.body = _body(run, output, thinking)
        self._report(exchange, run, thinking)

    async def chunks(
        self, exchange: Exchange, question: Question, output: Output | None, thinking: ThinkingFilter
    ) -> AsyncGenerator[str]:
        """Opens at the first text. A run that ends or waits before any gives an ordinary body."""
        is_open = False
        async with RunStream(lambda listener: self._step.run(exchange, question, listener)) as stream:
            async for text in stream.text():
                # A structured answer may be asked for again, so only the one that fits is passed on.
                if not output and (text := thinking.feed(text)):
                    if not is_open:
                        is_open = True
                        yield ""
                    yield text
        run = stream.run
        if not is_open:
            exchange.body = _body(run, output, ThinkingFilter(active=question.strips_thinking))
        elif run.status == "waiting" or run.messages[-1].role == "tool":
            yield f"\n{_body(run, output, ThinkingFilter(active=False))}"
        self._report(exchange, run, thinking)

    def _report(self, exchange: Exchange, run: Run, thinking: ThinkingFilter) -> None:
        if reply := run.transcript.last_reply:
            report_reply(exchange, reply, self._options, thinking.thought)
        usage = run.usage
        totals = {
            "CamelAiRunId": run.id,
            "CamelAiRunStatus": run.status,
            "CamelAiCost": run.cost,
            "CamelAiCacheReadTokens": usage.cache_read_tokens or None,
            "CamelAiCacheWriteTokens": usage.cache_write_tokens or None,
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


def _body(run: Run, output: Output | None, thinking: ThinkingFilter) -> str:
    if run.status == "waiting":
        return msgspec.json.encode({"id": run.id, "status": run.status, "pending": run.pending}).decode()
    if output and run.messages[-1].role == "assistant":
        return output.json_in(run.text)
    return thinking.feed(run.text) + thinking.end()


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
