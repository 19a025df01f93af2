"""What Claude needs whether Anthropic or Bedrock serves it: thinking, and prompt-cache breakpoints."""

from collections.abc import Sequence

from msgspec.structs import replace

from cameleer_llm.core.errors import ModelError
from cameleer_llm.core.messages import Json
from cameleer_llm.core.model_options import ModelOptions
from cameleer_llm.providers.effort import budget_for
from cameleer_llm.providers.target import Target

MAX_BREAKPOINTS = 4
BINDING_BETA = "thinking-binding-controls-2026-08-01"
# Bedrock took over Anthropic's stop reasons, and added the last two.
FINISH = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "paused",
    "refusal": "content_filter",
    "guardrail_intervened": "content_filter",
    "content_filtered": "content_filter",
}


def thinking_fields(options: ModelOptions, target: Target) -> Json:
    effort, budget = options.reasoning_effort, options.thinking_budget
    if effort == "none" or budget == 0:
        return {"thinking": {"type": target.preset.thinking_off}}
    fields: Json = {}
    if effort and not budget and target.preset.thinking == "budget":
        budget, effort = budget_for(effort, options.max_tokens, target.preset.least_thinking), None
    if effort:
        fields["output_config"] = {"effort": "low" if effort == "minimal" else effort}
    if budget:
        fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
    elif (
        effort
        or target.drops_unbound_thinking
        or (options.show_reasoning and target.preset.thinking != "budget")
    ):
        fields["thinking"] = thinking = dict[str, object](type="adaptive")
        if options.show_reasoning:
            thinking["display"] = "summarized"
        if target.drops_unbound_thinking:
            thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
    return fields


def drop_unbound_thinking(error: ModelError, target: Target) -> Target | None:
    """Recent models refuse their own thinking once the system prompt, tools or earlier turns have changed."""
    if target.drops_unbound_thinking or "bound to a different conversation" not in error.message:
        return None
    if target.api == "anthropic":
        headers = target.options.additional_header
        betas = [value for name, value in headers.items() if name.lower() == "anthropic-beta"]
        others = {name: value for name, value in headers.items() if name.lower() != "anthropic-beta"}
        headers = others | {"anthropic-beta": ",".join([*betas, BINDING_BETA])}  # type: ignore[assignment]
        target = replace(target, options=replace(target.options, additional_header=headers))
    return replace(target, drops_unbound_thinking=True)


def breakpoints(users_ttls: Sequence[Sequence[str]], ttl: str) -> list[int]:
    """Which sections (0 tools, 1 system, 2 messages) get a marker at their end, most valuable first.

    `users_ttls` lists the user's own markers in each section. They count toward the limit and are left alone.
    """
    if not any(users_ttls):
        return [2, 1, 0]
    spare = MAX_BREAKPOINTS - sum(map(len, users_ttls))
    chosen = []
    for section in (2, 1, 0):
        # Longer lifetimes must come before shorter ones.
        before = [each for ttls in users_ttls[: section + 1] for each in ttls]
        after = [each for ttls in users_ttls[section + 1 :] for each in ttls]
        if not ("5m" in before if ttl == "1h" else "1h" in after):
            chosen.append(section)
    return chosen[: max(spare, 0)]
