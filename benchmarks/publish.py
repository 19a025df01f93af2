"""Writes results into the docs, between `<!-- results: WHAT -->` and `<!-- end -->`, and draws the chart."""

import fnmatch
import json
import re
import statistics
from collections.abc import Iterable
from pathlib import Path

from benchmarks import report
from benchmarks.chart import chart
from benchmarks.processes import ROOT
from benchmarks.report import number

PUBLISHED = ROOT / "benchmarks/results.json"
CHART = ROOT / "docs/benchmarks.svg"
BLOCK = re.compile(r"(<!-- results: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def markdown(lines: list[list[str]]) -> str:
    head, *body = lines
    return "".join(f"| {' | '.join(line)} |\n" for line in [head, ["---", *["--:"] * (len(head) - 1)], *body])


def failures(results: dict, names: Iterable[str]) -> str:
    failed = [
        f"`{name}`, {subject}"
        for name in names
        for subject in results[name]["failures"] | results[name].get("skipped", {})
    ]
    return f"\nThese gave no figure: {'; '.join(failed)}.\n" if failed else ""


def judged(target: dict) -> str:
    return number(target["value"]) if target["met"] else f"**{number(target['value']) or 'none'}**"


def row(results: dict, name: str) -> str:
    """A row's table. Figures are as in the terminal."""
    if name not in results:
        return f"`{name}` has not been run.\n"
    head, *body = report.table(results[name]) or [[""]]
    return markdown([[results[name]["about"], *head[1:]], *body]) + failures(results, [name])


def targets(results: dict, names: list[str]) -> str:
    lines = [
        [
            f"`{name}` {target['label']}",
            judged(target),
            target["limit"],
            report.VERDICTS[target["met"]].lower(),
        ]
        for name in names
        for target in results[name]["targets"]
    ]
    return markdown([["Row and figure", "Measured", "Target", ""], *lines])


def grid(results: dict, names: list[str]) -> str:
    """Breadth: for each subject, the cost over the floor, and then the growth at ten times the size."""
    subjects = list(dict.fromkeys(subject for name in names for subject in results[name]["samples"]))

    def cell(name, subject):
        own = [target for target in results[name]["targets"] if target["label"].startswith(f"{subject}: ")]
        return " / ".join(map(judged, own))

    lines = [[results[name]["about"], *(cell(name, subject) for subject in subjects)] for name in names]
    return markdown([["", *subjects], *lines]) + failures(results, names)


def summary(results: dict) -> str:
    runs = list(results.values())
    verdicts = [target["met"] is True for run in runs for target in run["targets"]]
    machine, commit, rounds = (
        " and ".join(sorted({run[key] for run in runs})) for key in ("machine", "commit", "rounds")
    )
    minutes, load = sum(run["seconds"] for run in runs) / 60, statistics.median(run["load"] for run in runs)
    return (
        f"{sum(verdicts)} of {len(verdicts)} targets are met. Measured at {commit}, on {machine},\n"
        f"with `--rounds` {rounds}, in {minutes:.0f} minutes. "
        f"The load average was {load:.1f}, of which the harness causes up to 2.\n"
    )


def filled(page: Path, results: dict) -> str:
    def block(found: re.Match) -> str:
        kind, *patterns = found[2].split()
        names = [name for pattern in patterns for name in fnmatch.filter(results, pattern)]
        if kind == "summary":
            text = summary(results)
        elif kind == "rows":
            text = "\n".join(row(results, name) for name in patterns)
        else:
            text = {"targets": targets, "grid": grid}[kind](results, names)
        return found[1] + text + found[3]

    return BLOCK.sub(block, page.read_text("utf-8"))


def publish(results: dict) -> None:
    lines = (
        f"{json.dumps(name)}: {json.dumps(result, ensure_ascii=False)}" for name, result in results.items()
    )
    PUBLISHED.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
    CHART.write_text(chart(results), "utf-8")
    for page in ROOT.glob("docs/*.md"):
        page.write_text(filled(page, results), "utf-8")
