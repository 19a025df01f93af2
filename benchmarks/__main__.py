"""Runs us and the peers in turn against one loopback mock, and says whether each target is met."""

import argparse
import fnmatch
import importlib
import json
import os
import platform
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import report
from benchmarks.processes import CORES, ISOLATED, LOAD_CORE, ROOT
from benchmarks.publish import PUBLISHED, publish

SECTIONS = [
    "calls",
    "agents",
    "routes",
    "gateway",
    "hits",
    "prompts",
    "claim",
    "formats",
    "pairs",
    "paths",
    "console",
    "http",
]
LATEST = ROOT / "benchmarks/.results.json"


def isolate() -> None:
    """Starts again in a network namespace that has only loopback, so that no peer can call home."""
    as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    inside = ["unshare", "--net", *as_user, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*inside, "true"], capture_output=True).returncode == 0:
        os.execvpe("unshare", [*inside, *sys.orig_argv], os.environ | {ISOLATED: "1"})
    print("A network namespace is not allowed here. The peers run with their telemetry off.")


def where_and_when() -> dict:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    git = subprocess.run(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, capture_output=True, text=True)
    name = processor[1] if processor else platform.machine()
    return {
        "machine": f"{min(len(CORES), 2)} cores of {name} with Python {platform.python_version()}",
        "commit": git.stdout.strip() or "unknown",
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help="sections, rows or patterns: gateway, calls/small, '*/large'")
    parser.add_argument("--rounds", type=int, default=3, help="samples of each figure (default: 3)")
    parser.add_argument("--without", action="append", default=[], metavar="SUBJECT", help="leave one out")
    parser.add_argument("--only", action="append", default=[], metavar="SUBJECT", help="leave all others out")
    parser.add_argument("--list", action="store_true", help="name the rows, and run none")
    parser.add_argument("--publish", action="store_true", help="write the latest results into the docs")
    arguments = parser.parse_args()
    # Rows that are not run keep their last results, so that one can be run again alone.
    saved = json.loads((LATEST if LATEST.exists() else PUBLISHED).read_bytes())
    if arguments.publish:
        publish(saved)
        return
    rows = {
        f"{section}/{row.name}": row
        for section in SECTIONS
        for row in importlib.import_module(f"benchmarks.sections.{section}").ROWS
    }
    chosen = {}
    for pattern in arguments.rows or ["*"]:
        names = fnmatch.filter(rows, pattern) or fnmatch.filter(rows, f"{pattern}/*")
        if not names:
            parser.error(f"No row matches '{pattern}'. See --list.")
        chosen |= {name: rows[name] for name in names}
    if arguments.list:
        print(*(f"{name:36} {row.about}" for name, row in chosen.items()), sep="\n")
        return
    if ISOLATED not in os.environ:
        isolate()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped too.
    os.sched_setaffinity(0, [LOAD_CORE])
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)

    def is_wanted(subject: str) -> bool:
        def is_among(words: list[str]) -> bool:
            return any(word.lower() in subject.lower() for word in words)

        return (not arguments.only or is_among(arguments.only)) and not is_among(arguments.without)

    results, setting = {}, where_and_when() | {"rounds": str(arguments.rounds)}
    for name, row in chosen.items():
        began = time.monotonic()
        result = row.run(arguments.rounds, is_wanted)
        circumstances = {"seconds": round(time.monotonic() - began, 1), "load": round(os.getloadavg()[0], 2)}
        saved[name] = results[name] = result | circumstances | setting
        LATEST.write_text(json.dumps({name: saved[name] for name in rows if name in saved}))
        report.print_row(name, results[name])
    report.print_summary(results)
    sys.exit(any(result["failures"] for result in results.values()))


main()
