import json
import re
import subprocess
import sys
from pathlib import Path

from cameleer_llm.cli import COMMANDS
from tests.cli.common import invoke


def cells(table, name):
    return re.split(r"\s{2,}", re.search(rf"^ *({name} .*)", table, re.MULTILINE)[1].strip())


def test_providers_says_which_have_a_key_and_never_shows_it(monkeypatch):
    Path("cameleer.toml").write_text("""
        [providers.acme]
        base_url = "https://llm.acme.example/v1"
        key_variables = ["ACME_API_KEY"]
        headers = { x-team = "sk-secret-header" }
    """)
    for name, value in {"ACME": "sk-secret-1", "GOOGLE": "sk-secret-2", "GROQ": " \n"}.items():
        monkeypatch.setenv(f"{name}_API_KEY", value)
    table, written = invoke("providers").stdout, invoke("providers", "--json").stdout
    assert "sk-secret" not in table + written
    assert cells(table, "acme") == ["acme", "set", "ACME_API_KEY", "openai-chat", "config"]
    assert cells(table, "gemini") == ["gemini", "set", "GOOGLE_API_KEY", "gemini", "built-in"]
    keys = {row["name"]: row["key"] for row in json.loads(written)}
    expected = {"groq": "missing", "ollama": "optional", "aws-bedrock": "cloud", "azure-openai": "missing"}
    assert keys.items() >= expected.items()


def test_keys_are_listed_in_words():
    limits = "--budget", "1500.5", "--period", "month", "--rpm", "600"
    invoke("keys", "create", "team", "--tools", "shop,crm", "--models", "fast,groq/*", *limits)
    invoke("keys", "create", "ada", "--admin")
    table = invoke("keys", "list").stdout
    assert cells(table, "team")[1:5] == ["shop, crm", "fast, groq/*", "$1,500.5 a month, 600 rpm", "no"]
    assert cells(table, "ada")[1:5] == ["(none)", "(all)", "(none)", "yes"]


def test_every_command_is_in_the_help():
    listed = re.findall(r"^  (\w+)  ", invoke("--help").stdout, re.MULTILINE)
    assert listed == sorted(COMMANDS) and all(invoke(name, "-h").exit_code == 0 for name in listed)


def test_starting_a_command_imports_nothing_heavy():
    program = (
        "import sys; from cameleer_llm.cli import app; app(['providers', '--json'], standalone_mode=False)"
    )
    done = subprocess.run([sys.executable, "-c", f"{program}; print(*sys.modules)"], capture_output=True)
    loaded = set(done.stdout.decode().split())
    heavy = "aiohttp botocore jq mcp opentelemetry psycopg pydantic redis rich ruamel starlette uvicorn"
    assert "click" in loaded and not loaded & set(heavy.split())
