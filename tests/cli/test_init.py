import json
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

from tests.cli.common import invoke
from tests.models.common import serving, until


def call(url, body=None):
    with urlopen(url, body and body.encode(), timeout=30) as reply:
        return reply.status, reply.read().decode()


async def test_the_project_answers_and_its_refund_waits_for_approval(monkeypatch):
    assert "cd 'my shop' && cameleer run" in invoke("init", "my shop").stdout
    monkeypatch.chdir("my shop")
    assert ".cameleer/" in Path(".gitignore").read_text()
    with serving("routes", ".") as url:
        assert "What is a camel?" in call(f"{url}/ask", "What is a camel?")[1]
        for name in ("chat", "support"):
            body = json.dumps({"model": name, "messages": [{"role": "user", "content": "Hello"}]})
            assert "Hello" in call(f"{url}/v1/chat/completions", body)[1]
        status, body = call(f"{url}/support", "Please refund order EU-4411, 899 euros")
        run = json.loads(body)
        assert (status, run["pending"][0]["arguments"]) == (202, {"order_id": "EU-4411", "amount": 899})
        approval = [sys.executable, "-m", "cameleer_llm", "calls", "approve", run["pending"][0]["id"]]
        subprocess.run(approval, check=True, capture_output=True)
        await until(lambda: "Refunded 899.00 euros" in call(f"{url}/runs/{run['id']}")[1])


def test_the_projects_own_tests_pass():
    invoke("init")
    done = subprocess.run([Path(sys.executable).with_name("pytest")], capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


def test_nothing_is_overwritten():
    Path("tools.py").write_text("mine")
    assert "kept  tools.py" in invoke("init").stdout
    assert Path("tools.py").read_text() == "mine" and Path("cameleer.toml").exists()
    assert "made" not in invoke("init").stdout


def test_a_file_in_the_way_is_named():
    Path("shop").write_text("mine")
    done = invoke("init", "shop")
    assert done.exit_code == 1 and "shop cannot be made" in done.stderr
