"""Some models are told how hard to think, and others for how many tokens."""

_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 24576}


def effort_for(budget: int) -> str:
    """Every model that takes an effort has these three."""
    return next((effort for effort in ("low", "medium") if budget < 2 * _BUDGETS[effort]), "high")


def budget_for(effort: str, max_tokens: int | None, least: int) -> int:
    """It leaves room for the answer, as far as the model's least allows."""
    return max(min(_BUDGETS[effort], (max_tokens or 1 << 30) // 2), least)
