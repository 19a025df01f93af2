"""Options that tune an answer without changing what is asked, so that a call can go without them."""

import re

from cameleer_llm.core.errors import ModelError

_BY_WORDING = {
    re.compile(r"temperature|top_?p\b"): ("temperature", "top_p"),
    re.compile(r"seed"): ("seed",),
    re.compile(r"reasoning|thinking|effort"): ("reasoning_effort", "thinking_budget", "show_reasoning"),
    re.compile(r"parallel"): ("parallel_tool_calls",),
}
HINTS = tuple(name for names in _BY_WORDING.values() for name in names)


def hints_named_in(refusal: ModelError) -> list[str]:
    said = refusal.message.lower()
    return [name for words, names in _BY_WORDING.items() if words.search(said) for name in names]
