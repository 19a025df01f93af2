import re
from pathlib import Path

import pytest

from docs.generate import filled
from tests.cli.common import invoke
from tests.examples import run_examples

PROJECT = Path(__file__).parent.parent
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current_and_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    assert text == filled(page), "Run make docs"
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.fixture
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, in_an_empty_folder):
    run_examples(page.read_text("utf-8"))


def test_a_new_projects_readme_runs(in_an_empty_folder):
    invoke("init")
    run_examples(Path("README.md").read_text("utf-8"))


@pytest.mark.parametrize(
    ("language", "code", "complaint"),
    [
        ("python", "def test_it():\n    from cameleer_llm import Modle", "Modle"),
        ("yaml", "- from: {uri: 'direct:a', steps: [lgo: Hi]}", "lgo"),
        ("toml", "[models]\nfast = 'grok/llama'", "grok"),
        ("properties", "camel.server.prot=1", "prot"),
        ("sh", "cameleer calls deny CALL --raeson No", "raeson"),
        ("sh", "cameleer check nowhere.yaml", "no file or folder"),
        ("rust", "A language that nothing checks", "rust"),
    ],
)
def test_a_wrong_example_is_caught(language, code, complaint, in_an_empty_folder):
    with pytest.raises(Exception, match=complaint):
        run_examples(f"```{language}\n{code}\n```")
