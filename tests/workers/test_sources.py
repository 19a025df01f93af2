"""Timers and folders among several nodes, which here are runtimes in one process."""

import asyncio
import shutil
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from cameleer_llm import Runtime
from tests.engine.support import until

COUNTED = "timer:t?delay=0&includeMetadata=true"


class Nodes(AsyncExitStack):
    """`seen` gets the node's name and the tick's number, or the body."""

    def __init__(self, store, uri, step="stop"):
        super().__init__()
        self.store, self.seen, self.may_go_on = store, [], asyncio.Event()
        self.may_go_on.set()
        Path("r.yaml").write_text(
            f"- route: {{id: r, from: {{uri: '{uri}', steps: [to: 'mock:see', {step}]}}}}"
        )

    def node(self, name, **properties):
        async def see(exchange):
            self.seen.append((name, exchange.properties.get("CamelTimerCounter", exchange.body)))
            await self.may_go_on.wait()

        properties = {"camel.main.sourceLease": "4s", **properties}
        return Runtime("r.yaml", store=self.store, properties=properties, mocks={"mock:see": see})

    async def start(self, name, **properties):
        return await self.enter_async_context(self.node(name, **properties))


@pytest.fixture
def logs(caplog):
    return lambda text, times=1: until(lambda: caplog.text.count(text) >= times)


async def test_a_count_is_shared_and_outlasts_a_handover_but_not_a_restart(store, logs):
    async with Nodes(store, f"{COUNTED}&period=20&repeatCount=2") as nodes:
        async with nodes.node("a"):
            await until(lambda: len(nodes.seen) == 2)
            await nodes.start("b")
            await logs("stands by")
        await logs("now runs in this process")
        await nodes.aclose()
        await nodes.start("c")
        await until(lambda: len(nodes.seen) == 4)
    assert nodes.seen == [("a", 1), ("a", 2), ("c", 1), ("c", 2)]


async def test_whoever_takes_over_keeps_the_schedule(store, logs):
    async with Nodes(store, f"{COUNTED}&period=1h") as nodes:
        async with nodes.node("a"):
            await until(lambda: nodes.seen)
            await nodes.start("b")
            await logs("stands by")
        await logs("now runs in this process")
        await asyncio.sleep(0.1)
    assert nodes.seen == [("a", 1)]


async def test_another_application_on_the_store_has_its_own_timers():
    async with Nodes("sqlite:///state.db", f"{COUNTED}&period=1h") as nodes:
        await nodes.start("a")
        await nodes.start("b", **{"camel.main.name": "other"})
        await until(lambda: len(nodes.seen) == 2)


async def test_a_lone_process_makes_no_store_and_no_marker():
    async with Nodes(None, "file:in?initialDelay=0&delay=10&delete=true") as nodes:
        await nodes.start("a")
        Path("in/x").write_text("x")
        await until(lambda: nodes.seen)
    assert sorted(each.name for each in Path().rglob("*")) == ["in", "r.yaml"]


async def test_a_folder_is_known_under_any_path_and_a_copy_is_another(store, logs):
    Path("in").mkdir()
    Path("in/x").write_text("x")
    Path("mount").symlink_to("in")
    async with Nodes(store, "file:{{folder}}?initialDelay=0&delay=10&noop=true") as nodes:
        async with nodes.node("a", folder="in"):
            await until(lambda: nodes.seen)
            await nodes.start("b", folder="mount")
            await logs("stands by")
            shutil.copytree("in", "copy")
            await nodes.start("c", folder="copy")
            await until(lambda: len(nodes.seen) == 2)
        Path(".y").write_text("y")
        Path(".y").rename("in/y")
        await until(lambda: len(nodes.seen) >= 3)
    assert nodes.seen == [("a", b"x"), ("c", b"x"), ("b", b"y")]
    assert Path("in/.cameleer-folder").exists() == store.startswith("postgresql")


@pytest.mark.slow
async def test_a_holder_leaves_the_rest_of_a_folder_that_has_lost_its_marker(postgres, logs):
    Path("in").mkdir()
    for name in "12":
        Path("in", name).write_text(name)
    async with Nodes(postgres.url, "file:in?initialDelay=0&delay=1h&sortBy=file:name") as nodes:
        nodes.may_go_on.clear()
        await nodes.start("a")
        await until(lambda: nodes.seen)
        Path("in/.cameleer-folder").unlink()  # Those who stand by now take it for a folder that no one reads.
        nodes.may_go_on.set()
        await logs("It has been replaced")
        await until(lambda: len(nodes.seen) == 2)
    assert nodes.seen == [("a", b"1"), ("a", b"2")]


async def test_poll_enrich_gives_each_file_to_one_node(store):
    Path("in").mkdir()
    for name in "1234":
        Path("in", name).write_text(name)
    steps = "pollEnrich: {constant: 'file:in', timeout: 20000}, delay: 50"
    async with Nodes(store, "direct:in", steps) as nodes:
        both = [await nodes.start(name) for name in "ab"]
        replies = await asyncio.gather(*(node.send("direct:in") for node in both * 2))
    assert sorted(reply.body for reply in replies) == [b"1", b"2", b"3", b"4"]


@pytest.mark.slow
async def test_a_timer_waits_out_an_outage_and_repeats_no_tick(postgres, logs):
    async with Nodes(postgres.url, f"{COUNTED}&period=20") as nodes:
        for name in "ab":
            await nodes.start(name)
        await until(lambda: len(nodes.seen) > 2)
        await asyncio.to_thread(postgres.stop)
        await logs("has stopped in this process", times=2)
        before = len(nodes.seen)
        await asyncio.to_thread(postgres.start)
        await until(lambda: len(nodes.seen) > before + 2)
    numbers = [number for _, number in nodes.seen]
    assert numbers == sorted(set(numbers))


@pytest.mark.slow
async def test_an_outage_does_not_give_the_file_in_hand_to_another_node(postgres, logs):
    Path("in").mkdir()
    Path("in/x").write_text("x")
    async with Nodes(postgres.url, "file:in?initialDelay=0&delay=10") as nodes:
        nodes.may_go_on.clear()
        await nodes.start("a")
        await until(lambda: nodes.seen)
        await nodes.start("b")
        await logs("stands by")
        await asyncio.to_thread(postgres.stop)
        await logs("could not be renewed", times=4)
        await asyncio.to_thread(postgres.start)
        try:
            await logs("stands by", times=2)
        finally:
            nodes.may_go_on.set()
    assert nodes.seen == [("a", b"x")]
