"""Times model calls and agent runs beside the peers, and says whether each target is met. Run it with `make bench`.

Subjects take turns against one loopback mock, each in its own process, pinned to one core.
"""

import argparse
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).parent
PEERS_PYTHON = HERE / ".peers/bin/python"
SDKS = ["OpenAI", "Anthropic"]
OURS = ["Ours", "OursAnthropic"]
AGENTS = ["OpenAIAgents", "PydanticAI"]
OUR_AGENTS = ["OurAgent", "OurJournaledAgent"]
ROWS = {
    "small": ("CPU µs a call", [*OURS, *SDKS, "TensorZero", "Floor"]),
    "large": ("CPU µs a call", [*OURS, *SDKS, "TensorZero", "Floor"]),
    "chunk": ("CPU µs a chunk, 32 streams", [*OURS, *SDKS, "TensorZero", "Floor"]),
    "lone chunk": ("CPU µs a chunk, 1 stream", [*OURS, *SDKS, "TensorZero", "Floor"]),
    "import": ("ms to import and build a client", [*OURS, *SDKS, "Floor"]),
    "hit": ("CPU µs a cache hit", ["OursCached"]),
    "at once": ("seconds for 1,000 one-second calls", ["Ours", "OpenAI", "Floor"]),
    "agent": ("CPU µs for two turns and one tool", [*OUR_AGENTS, "TwoSyncs", *AGENTS, "HandLoop"]),
    "20 turns": ("CPU µs a turn", [*OUR_AGENTS, "HandLoop"]),
    "200 turns": ("CPU µs a turn", [*OUR_AGENTS, "HandLoop"]),
}
# The workload, the peers of which the best counts, and how many times faster we must be.
TARGETS = [
    ("small", SDKS, 3),
    ("small", ["TensorZero"], 1.5),
    ("large", [*SDKS, "TensorZero"], 4),
    ("chunk", [*SDKS, "TensorZero"], 2),
    ("import", SDKS, 2),
]
OFFLINE = {"TENSORZERO_DISABLE_PSEUDONYMOUS_USAGE_ANALYTICS": "1", "NO_PROXY": "*", "RUST_LOG": "error"}


def pinned(core):
    if hasattr(os, "sched_setaffinity"):
        return lambda: os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[core]])
    return None


def measure(subject, workload, url):
    python = PEERS_PYTHON if subject in (*SDKS, *AGENTS, "TensorZero") else sys.executable
    command = [python, HERE / "measure.py", subject, workload, url]
    output = subprocess.check_output(command, env=os.environ | OFFLINE, preexec_fn=pinned(-1), timeout=300)
    return float(output.split()[-1])


def verdicts(medians):
    for workload, peers, target in TARGETS:
        if figures := medians.get(workload):
            best = min(peers, key=figures.get)
            for ours in OURS:
                ratio = figures[best] / figures[ours]
                yield ratio >= target, f"{workload}: {ours} is {ratio:.2f}x {best}; the target is {target}x"
    if "hit" in medians and "small" in medians:
        share = medians["hit"]["OursCached"] / medians["small"]["Ours"]
        yield share <= 0.2, f"a hit costs {share:.2f} of a small call; the target is 0.2"
    if figures := medians.get("agent"):
        best = min(AGENTS, key=figures.get)
        costs = figures["OurAgent"], figures["OurJournaledAgent"] - figures["TwoSyncs"]
        for name, cost, target in zip(
            ("OurAgent", "OurJournaledAgent, less its syncs,"), costs, (8, 3), strict=True
        ):
            ratio = figures[best] / cost
            yield ratio >= target, f"agent: {name} is {ratio:.2f}x {best}; the target is {target}x"
    for ours in OUR_AGENTS if {"20 turns", "200 turns"} <= medians.keys() else ():
        short, long = (medians[row][ours] - medians[row]["HandLoop"] for row in ("20 turns", "200 turns"))
        # Flat: ten times the turns add less than a fifth of a short run's turn to each.
        is_flat = long - short <= 0.2 * medians["20 turns"][ours]
        yield is_flat, f"{ours} adds {short:.0f} µs a turn over 20 turns, and {long:.0f} over 200"
    if "at once" in medians:
        seconds = medians["at once"]["Ours"]
        yield seconds <= 1.5, f"1,000 calls take {seconds:.2f} s; the target is 1.5 s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(ROWS))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    medians = defaultdict(dict)
    with subprocess.Popen(
        [sys.executable, HERE / "canned.py"], stdout=subprocess.PIPE, preexec_fn=pinned(0)
    ) as mock:
        try:
            url = mock.stdout.readline().decode().strip()
            for workload in arguments.workloads:
                unit, subjects = ROWS[workload]
                rounds = [
                    [measure(each, workload, url) for each in subjects] for _ in range(arguments.rounds)
                ]
                print(f"\n{workload} ({unit}): median, lowest and highest")
                for subject, figures in zip(subjects, zip(*rounds, strict=True), strict=True):
                    median = medians[workload][subject] = statistics.median(figures)
                    print(f"  {subject:18} {median:8.2f} {min(figures):8.2f} {max(figures):8.2f}", flush=True)
        finally:
            mock.terminate()
    results = list(verdicts(medians))
    print("", *(f"{'met   ' if met else 'MISSED'} {line}" for met, line in results), sep="\n")
    sys.exit(not all(met for met, _ in results))


if __name__ == "__main__":
    main()
