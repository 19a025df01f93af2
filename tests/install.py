"""Installs the project as users do, and runs a new project from each install, outside the checkout.

    python tests/install.py [PYTHON...]

With no arguments it takes python3.11 and python3.13 from PATH. The git install is of the last commit.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import urlopen

PROJECT = Path(__file__).resolve().parent.parent
CLOUD_SDKS = re.compile(r"boto|azure|google|openai|anthropic", re.IGNORECASE)
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "CAMELEER", "LLM_"))
}


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def fetch(url, body=None):
    with urlopen(url, body, timeout=60) as reply:
        return reply.status, reply.read()


def check(python, source, folder):
    run(python, "-m", "venv", folder / "venv", cwd=PROJECT)
    pip, cameleer, shop = folder / "venv/bin/pip", folder / "venv/bin/cameleer", folder / "shop"
    run(pip, "install", "--quiet", source, cwd=folder)
    installed = [each["name"] for each in json.loads(run(pip, "list", "--format=json", cwd=folder))]
    assert not list(filter(CLOUD_SDKS.search, installed)), installed

    run(cameleer, "init", "shop", cwd=folder)
    assert (shop / ".gitignore").exists() and not list(shop.rglob("*.pyc"))
    assert "simulator" in run(cameleer, "providers", cwd=shop)
    (shop / "in.jsonl").write_text('"Hello"\n')
    run(cameleer, "batch", "support", "in.jsonl", cwd=shop)
    command = [cameleer, "run", "--port", "0"]
    with subprocess.Popen(command, cwd=shop, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as server:
        try:
            listening = next(line for line in server.stderr if "Listening" in line)
            check_server(re.search(r"http://[\d.:]+", listening)[0])
        finally:
            server.terminate()
    return len(installed)


def check_server(url):
    assert b"What is a camel?" in fetch(f"{url}/ask", b"What is a camel?")[1]
    assert fetch(f"{url}/support", b"Please refund order EU-4411, 899 euros")[0] == 202
    static = PROJECT / "cameleer_llm/server/console/static"
    assert b"<html" in fetch(f"{url}/console")[1]
    for file in static.iterdir():
        if file.name != "index.html":
            assert fetch(f"{url}/console/{file.name}")[1] == file.read_bytes(), file.name


def main(pythons):
    with tempfile.TemporaryDirectory() as scratch:
        run(pythons[0], "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", scratch, PROJECT, cwd=PROJECT)
        commit = run("git", "rev-parse", "HEAD", cwd=PROJECT).strip()
        sources = {"wheel": next(Path(scratch).glob("*.whl")), "git": f"git+{PROJECT.as_uri()}@{commit}"}
        for python in pythons:
            version = run(python, "--version", cwd=PROJECT).strip()
            for kind, source in sources.items():
                count = check(python, source, Path(tempfile.mkdtemp(dir=scratch)))
                print(
                    f"{version}, from {kind}: the project runs, with {count} packages installed", flush=True
                )


if __name__ == "__main__":
    main(sys.argv[1:] or ["python3.11", "python3.13"])
