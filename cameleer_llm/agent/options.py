from typing import Annotated

from msgspec import Meta

from cameleer_llm.core.options import Duration, Options


class LoopOptions(Options, frozen=True):
    """A run that reaches a limit fails, with the limit named. It can be resumed under a higher one."""

    max_turns: Annotated[int, "Most model turns in a run.", Meta(ge=1)] = 50
    max_total_tokens: Annotated[
        int | None, "No turn or tool starts once a run has used this many.", Meta(ge=1)
    ] = None
    max_cost: Annotated[float | None, "Likewise, in US dollars. It needs a known price.", Meta(gt=0)] = None
    max_time: Annotated[
        Duration | None, "Limit on each `run` or `resume`. It cuts a model turn, never an effect."
    ] = None
    output_retries: Annotated[
        int, "Times that the model is asked to mend an answer that does not fit.", Meta(ge=0)
    ] = 2
    max_history_messages: Annotated[int, "Most messages sent in a turn; 0 is all.", Meta(ge=0)] = 0
    max_history_tokens: Annotated[int, "Most tokens sent, at four characters each; 0 is all.", Meta(ge=0)] = 0
    parallel_tools: Annotated[bool, "Run a turn's calls at the same time. If false, they run in order."] = (
        True
    )
