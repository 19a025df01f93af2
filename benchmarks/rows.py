"""What a benchmark is: subjects that take turns at one job, and targets for their figures."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache

FLOOR_LIMIT = 3
"""No path may cost over this many times its floor."""
Figures = dict[str, float]
"""By metric. A metric's name has its unit."""
Medians = dict[str, Figures]
"""By subject."""


class Skipped(Exception):
    """A subject needs something that this machine lacks. It is no failure."""


@dataclass(frozen=True)
class Target:
    label: str
    value: Callable[[Medians], float]
    at_least: float | None = None
    at_most: float | None = None

    def judge(self, medians: Medians) -> dict:
        limit = f"at most {self.at_most:g}" if self.at_least is None else f"at least {self.at_least:g}"
        try:
            value = round(self.value(medians), 4)
        except KeyError:  # A subject failed or was left out.
            return {"label": self.label, "limit": limit, "value": None, "met": None}
        met = value <= self.at_most if self.at_least is None else value >= self.at_least
        return {"label": self.label, "limit": limit, "value": value, "met": met}


def cheaper(metric: str, ours: str, peers: Sequence[str], times: float) -> Target:
    """The best of the peers must cost that many times as much."""
    best = peers[0] if len(peers) == 1 else f"best of {', '.join(peers)}"
    return Target(
        f"{metric}: {best} ÷ {ours}",
        lambda medians: min(medians[peer][metric] for peer in peers) / medians[ours][metric],
        at_least=times,
    )


def ratio(metric: str, subject: str, other: str, **limit: float) -> Target:
    return Target(
        f"{metric}: {subject} ÷ {other}",
        lambda medians: medians[subject][metric] / medians[other][metric],
        **limit,
    )


def level(metric: str, subject: str, **limit: float) -> Target:
    return Target(f"{metric}: {subject}", lambda medians: medians[subject][metric], **limit)


def linear(subject: str, at_size: str, at_ten_times: str) -> Target:
    """Ten times the size may cost half as much again as ten times, for caches and noise."""
    return Target(
        f"{subject}: ten times the size",
        lambda medians: medians[subject][at_ten_times] / medians[subject][at_size],
        at_most=15,
    )


class Stack(ExitStack):
    """What a row has started."""

    def __init__(self) -> None:
        super().__init__()
        self.once = cache(lambda start, *arguments: start(self, *arguments))
        """Starts something that the row's subjects share."""


@dataclass(frozen=True)
class Row:
    name: str
    about: str
    subjects: Sequence[str]
    prepare: Callable[[str, Stack], Callable[[], Figures]]
    """Sets a subject up, and gives the function that takes one sample. The stack closes with the row."""
    targets: Sequence[Target] = field(default_factory=list)
    max_rounds: int = 100
    """One is enough for a row that counts and does not time."""

    def run(self, rounds: int, is_wanted: Callable[[str], bool] = lambda _: True) -> dict:
        """A subject that fails or is skipped is reported and left out, and the others go on."""
        samples = defaultdict(lambda: defaultdict(list))
        samplers, failures, skipped = {}, {}, {}
        with Stack() as stack:
            for subject in list(filter(is_wanted, self.subjects)) * min(rounds, self.max_rounds):
                if subject in failures | skipped:
                    continue
                try:
                    if subject not in samplers:
                        samplers[subject] = self.prepare(subject, stack)
                    for metric, figure in samplers[subject]().items():
                        samples[subject][metric].append(float(f"{figure:.6g}"))
                except Skipped as reason:
                    skipped[subject] = str(reason)
                except Exception as error:
                    failures[subject] = f"{type(error).__name__}: {error}"
                    samples.pop(subject, None)
        medians = {
            subject: {metric: statistics.median(figures) for metric, figures in metrics.items()}
            for subject, metrics in samples.items()
        }
        verdicts = [target.judge(medians) for target in self.targets]
        result = {"about": self.about, "samples": samples, "failures": failures, "targets": verdicts}
        return result | ({"skipped": skipped} if skipped else {})
