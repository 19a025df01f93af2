"""Runs us and the peers in turn against one loopback mock, and says whether each target is met."""

import argparse
import fnmatch
import importlib
import json
import os
import resource
import subprocess
import sys
import time

from benchmarks import report
from benchmarks.processes import LOAD_CORE, ROOT

SECTIONS = ["calls", "agents", "routes", "gateway"]
LATEST = ROOT / "benchmarks/.results.json"
ISOLATED = "BENCHMARKS_ISOLATED"


def isolate() -> None:
    """Starts again in a network namespace that has only loopback, so that no peer can call home."""
    as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    inside = ["unshare", "--net", *as_user, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*inside, "true"], capture_output=True).returncode == 0:
        os.execvpe("unshare", [*inside, *sys.orig_argv], os.environ | {ISOLATED: "1"})
    print("A network namespace is not allowed here. The peers run with their telemetry off.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help="sections, rows or patterns: gateway, calls/small, '*/large'")
    parser.add_argument("--rounds", type=int, default=3, help="samples of each figure (default: 3)")
    parser.add_argument("--without", action="append", default=[], metavar="SUBJECT", help="leave one out")
    parser.add_argument("--list", action="store_true", help="name the rows, and run none")
    arguments = parser.parse_args()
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
    os.sched_setaffinity(0, [LOAD_CORE])
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    # Rows that are not run keep their last results, so that one can be run again alone.
    saved, results = json.loads(LATEST.read_text()) if LATEST.exists() else {}, {}
    for name, row in chosen.items():
        began = time.monotonic()
        results[name] = row.run(arguments.rounds, arguments.without) | {"seconds": time.monotonic() - began}
        saved[name] = results[name]
        LATEST.write_text(json.dumps({name: saved[name] for name in rows if name in saved}))
        report.print_row(name, results[name])
    report.print_summary(results)
    sys.exit(any(result["failures"] for result in results.values()))


main()
