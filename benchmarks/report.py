"""Results as text, for the terminal."""

import statistics
import sys

MAX_LISTED = 6
"""Of a row with more targets than this, only the misses are listed."""
VERDICTS = {True: "met", False: "MISSED", None: "not measured"}


def number(value: float | None) -> str:
    """Three figures or more, and never an exponent."""
    if value is None:
        return ""
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.{1 if abs(value) >= 10 else 2 if abs(value) >= 0.1 else 4}f}"


def with_spread(figures: list[float]) -> str:
    """The median, and half the range as a share of it."""
    median = statistics.median(figures)
    spread = (max(figures) - min(figures)) / 2 / abs(median) if median else 0
    return number(median) + (f" ±{spread:.0%}" if spread >= 0.005 else "")


def table(result: dict) -> list[list[str]]:
    """A line for each subject. Where the first is ours, a last column sets each first figure beside it."""
    samples = result["samples"]
    metrics = list(dict.fromkeys(metric for figures in samples.values() for metric in figures))
    if not metrics:
        return []
    first, leading = next(iter(samples)), metrics[0]
    base = statistics.median(samples[first][leading])
    lines = [["", *metrics, f"{leading} ÷ {first}"]]
    for subject, figures in samples.items():
        cells = [with_spread(figures[metric]) if metric in figures else "" for metric in metrics]
        share = number(statistics.median(figures[leading]) / base) if base and leading in figures else ""
        lines.append([subject, *cells, share])
    return lines if first == "ours" else [line[:-1] for line in lines]


def verdict(target: dict) -> str:
    return (
        f"{VERDICTS[target['met']]:7} {target['label']} = {number(target['value']) or '?'}, {target['limit']}"
    )


def print_row(name: str, result: dict) -> None:
    print(f"\n{name}: {result['about']} ({result['seconds']:.0f} s)")
    lines = table(result)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for subject, *cells in lines:
        print(f"  {subject:{widths[0]}}", *map(str.rjust, cells, widths[1:]), sep="   ")
    for subject, failure in result["failures"].items():
        print(f"  FAILED  {subject}: {failure}")
    for subject, reason in result.get("skipped", {}).items():
        print(f"  skipped {subject}: {reason}")
    for target in result["targets"]:
        if not target["met"] or len(result["targets"]) <= MAX_LISTED:
            print(f"  {verdict(target)}")
    sys.stdout.flush()


def print_summary(results: dict[str, dict]) -> None:
    targets = [(name, target) for name, result in results.items() for target in result["targets"]]
    print(f"\n{sum(target['met'] is True for _, target in targets)} of {len(targets)} targets are met.")
    for name, target in targets:
        if not target["met"]:
            print(f"  {name}: {verdict(target)}")
    for name, result in results.items():
        for subject in result["failures"]:
            print(f"  {name}: FAILED  {subject}")
