"""The figures behind the charts, and each model's health."""

from typing import NamedTuple

from cameleer_llm.core.messages import Json
from cameleer_llm.store import Transaction, traffic
from cameleer_llm.store.traffic import DAY, FAULTS, TROUBLES, Traffic
from cameleer_llm.store.usage import COUNTS

FAILING_SHARE, DEGRADED_SHARE = 0.5, 0.05
_STATES = ("failing", "degraded", "healthy", "idle")


class Span(NamedTuple):
    """The latest `points` rows of one width. The last is still filling."""

    seconds: int
    points: int

    def starts(self, now: float) -> range:
        last = int(now // self.seconds * self.seconds)
        return range(last - (self.points - 1) * self.seconds, last + 1, self.seconds)


RANGES = {
    "10m": Span(10, 60),
    "1h": Span(60, 60),
    "24h": Span(3600, 24),
    "7d": Span(3600, 168),
    "30d": Span(DAY, 30),
    "1y": Span(DAY, 365),
}
_LAST_MINUTE, _LAST_FIVE = Span(10, 6), Span(10, 30)


def charts(tx: Transaction, span: Span, model: str | None) -> Json:
    starts, total = span.starts(tx.now), Traffic()
    found = traffic.over_time(tx, span.seconds, starts[0], model)
    for each in found.values():
        total.merge(each)
    points = [{"start": start, **(_figures(found[start]) if start in found else {})} for start in starts]
    return {"seconds": span.seconds, "points": points, "total": _figures(total)}


def health(tx: Transaction, span: Span) -> list[Json]:
    """Those in trouble first, and then by cost."""
    in_span, last_minute, last_five = (
        traffic.by_model(tx, each.seconds, each.starts(tx.now)[0])
        for each in (span, _LAST_MINUTE, _LAST_FIVE)
    )
    last_faults = traffic.last_faults(tx)
    models = [
        {
            "model": model,
            "state": _state(_fault_share(last_minute.get(model)), _fault_share(last_five.get(model))),
            "fault_share": _fault_share(totals),
            "last_fault": last_faults.get(model),
            **_figures(totals),
        }
        for model, totals in in_span.items()
        if model  # The gateway's own replies are under no model.
    ]
    return sorted(
        models, key=lambda each: (min(_STATES.index(each["state"]), 2), -each["cost"], each["model"])
    )


def _fault_share(totals: Traffic | None) -> float | None:
    """Of the attempts that say something of the provider: a bad request or a hang-up does not."""
    if totals is None:
        return None
    faults = sum(totals.troubles[: len(FAULTS)])
    judged = totals.calls - totals.failures + faults
    return faults / judged if judged else None


def _state(last_minute: float | None, last_five: float | None) -> str:
    if last_five is None:
        return "idle"
    if (last_five if last_minute is None else last_minute) >= FAILING_SHARE:
        return "failing"
    return "degraded" if max(last_five, last_minute or 0) >= DEGRADED_SHARE else "healthy"


def _figures(totals: Traffic) -> Json:
    return {
        **dict(zip((*COUNTS, *TROUBLES), (*totals.counts(), *totals.troubles), strict=True)),
        **{f"p{rank}": totals.wait_ms(rank / 100) for rank in (50, 95, 99)},
        "answers": totals.answers,
        "saved": totals.saved,
    }
