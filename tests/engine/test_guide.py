"""The examples in docs/routes.md do what it says."""

import re
from pathlib import Path

GUIDE = (Path(__file__).parents[2] / "docs/routes.md").read_text("utf-8")


def block(beginning):
    return re.search(rf"```\w+\n({re.escape(beginning)}.*?)```", GUIDE, re.DOTALL)[1]


async def test_the_first_route(routes):
    Path("hello.yaml").write_text(block("# routes/hello") + block("- errorHandler"))
    async with routes.run("hello.yaml") as runtime:
        assert (
            await runtime.send("direct:hello", headers={"name": "Ada"})
        ).body == '{"greeting": "Hello, Ada"}'


async def test_the_example_of_a_test(routes):
    Path("routes").mkdir()
    Path("routes/triage.camel.yaml").write_text("""
        - route:
            id: triage
            from:
              uri: file:mail
              steps:
                - to: llm:chat-completion?provider=groq&model=any
                - filter: {simple: "${body} != 'spam'", steps: [to: 'file:inbox']}
    """)
    exec(block("async def test_spam"), names := {})
    await names["test_spam_is_dropped"](routes)
    assert not Path("mail").exists()


async def test_the_component_plugs_in_through_its_entry_point(send, monkeypatch):
    source = block("# shouting.py")
    Path("shouting.py").write_text(source)
    Path("shouting-1.dist-info").mkdir()
    Path("shouting-1.dist-info/METADATA").write_text("Name: shouting\nVersion: 1\n")
    Path("shouting-1.dist-info/entry_points.txt").write_text(
        "[cameleer_llm.components]\nshout = shouting:component"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    assert (await send("- to: shout:upper?marks=2", "hi")).body == "HI!!"
    assert len(source.splitlines()) <= 30
