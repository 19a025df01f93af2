import asyncio
import os
import signal
import socket
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
import uvicorn

from cameleer_llm import Agent, ConfigError, Image, McpServer
from tests.agent.common import calling, once_then_done, results
from tests.engine.support import until
from tests.server import outside_server
from tests.server.shop import SMALL, new_key, route

STDIO = {"command": sys.executable, "args": [outside_server.__file__]}


@asynccontextmanager
async def served_over_http(port=0):
    config = uvicorn.Config(outside_server.build().streamable_http_app(), log_config=None, ws="none")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", port)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            await serving


@pytest.fixture
async def url():
    async with served_over_http() as url:
        yield url


@pytest.fixture
def ask(sim):
    async def ask(agent, *calls):
        sim.default = once_then_done(*(call if isinstance(call, tuple) else (call, {}) for call in calls))
        return await agent.run("Go")

    return ask


def is_gone(process_id):
    try:
        os.kill(process_id, 0)
    except ProcessLookupError:
        return True
    return False


async def test_names_are_mapped_and_hints_count_only_when_trusted(url):
    async def tools_of(**options):
        server = McpServer(url, tools=["process.id", "process_id", "3d/photo"], **options)
        tools = await asyncio.create_task(server.connect())
        await asyncio.create_task(server.aclose())
        return {tool.name[:12]: (tool.read_only, tool.idempotent, bool(tool.approval)) for tool in tools}

    cautious = await tools_of()
    assert list(cautious)[1:] == ["process_id", "_3d_photo"] and set(cautious.values()) == {(False,) * 3}
    trusting = await tools_of(trust_hints=True, approval=True)
    assert list(trusting.values()) == [(True, False, False), (False, True, True), (False, False, True)]
    assert (await tools_of(read_only="3d/photo", approval="3d/photo", prefix="x"))["x3d_photo"] == (
        True,
        False,
        True,
    )
    with pytest.raises(ConfigError, match="Did you mean 'wait'"):
        await tools_of(approval=["wiat"])


async def test_an_error_result_is_recorded_and_an_image_stays_an_image(url, sim, ask):
    async with Agent(sim.endpoint("anthropic"), tools=[McpServer(url)]) as agent:
        run = await ask(agent, "decline", "_3d_photo")
    declined, photo = results(run)
    assert declined.is_error and "Declined" in declined.text
    assert photo.content == (Image(b"PNG", "image/png"),)
    assert [(call.status, bool(call.call_id)) for call in run.calls] == [("done", True)] * 2


async def test_a_timeout_is_an_unknown_outcome_and_does_not_cut_another_call(url, sim):
    sim.script(calling(("wait", {"seconds": 60})), calling(("wait", {"seconds": 0.7}), delay=0.5), "Done")
    async with Agent(sim.endpoint("anthropic"), tools=[McpServer(url, timeout=1)]) as agent:
        runs = await asyncio.gather(agent.run("Go"), agent.run("Go"))
    assert sorted([call.reason for call in run.pending] for run in runs) == [[], ["unknown"]]


async def test_a_call_that_could_not_be_sent_has_failed_and_the_next_one_reconnects(sim, ask):
    async with served_over_http() as url:
        agent = Agent(sim.endpoint("anthropic"), tools=[McpServer(f"{url}?token=hidden")])
        await ask(agent, "process_id")
    async with agent:
        for _ in range(2):
            [call] = (await ask(agent, "process_id")).calls
            assert call.status == "failed" and "ConnectError" in call.output.text
            assert "hidden" not in call.output.text
        async with served_over_http(int(url.split(":")[2].partition("/")[0])):
            assert results(await ask(agent, "process_id"))[0].text == "The namesake"


async def test_a_process_that_dies_is_started_again(sim, ask, monkeypatch):
    monkeypatch.setenv("NOT_PASSED", "a key")
    server = McpServer(**STDIO, env={"GREETING": "Hello"}, tools=["process.id", "crash"])

    async def process_id():
        run = await ask(agent, sim.requests[-1].body["tools"][1]["name"])
        *words, number = results(run)[0].text.split()
        assert words == ["Hello", "None"]
        return int(number)

    async with Agent(sim.endpoint("anthropic"), tools=[server]) as agent:
        assert [call.reason for call in (await ask(agent, "crash")).pending] == ["unknown"]
        second = await process_id()
        os.kill(second, signal.SIGKILL)
        await until(lambda: is_gone(second))
        await asyncio.sleep(0.1)
        third = await process_id()
    assert is_gone(third)


def test_run_sync_and_a_program_that_never_closes_its_agent(sim):
    sim.default = once_then_done(("process_id", {}))
    program = f"""
import asyncio, sys
from cameleer_llm import Agent, McpServer
agent = Agent({sim.endpoint("anthropic")!r}, tools=[McpServer(**{STDIO!r})])
assert "mcp" not in sys.modules
print(agent.run_sync("Go").calls[0].output.text, asyncio.run(agent.run("Go")).calls[0].output.text)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("The namesake The namesake\n", "")


async def test_headers_carry_a_key_that_no_error_shows(shop, sim, ask):
    ada = await new_key("ada", "--tools", "shop")
    async with shop.serving(mcpEnabled=True):
        async with Agent(
            sim.endpoint("anthropic"), tools=[McpServer(f"{shop.url}/mcp", headers=ada)]
        ) as agent:
            await ask(agent, ("refund", SMALL))
        for key, cause in [("cml_hidden", "it answered 401"), ("hidden\n", "ProtocolError")]:
            with pytest.raises(ConfigError, match=cause) as caught:
                await McpServer(f"{shop.url}/mcp", headers={"x-api-key": key}).connect()
            assert "hidden" not in str(caught.value)
    assert shop.refunds == ["ada"]
    with pytest.raises(ConfigError, match=r"no-such-program is not available: No such file"):
        await McpServer(command="./no-such-program").connect()
    with pytest.raises(ConfigError, match="TOKEN must be text, not NoneType"):
        McpServer(command="server", env={"TOKEN": None})


def with_server(sim, **options):
    parameters = {f"mcpServer.a.{name}": value for name, value in options.items()}
    return route("direct:ask", {"to": {"uri": sim.endpoint("anthropic"), "parameters": parameters}})


@pytest.mark.parametrize("transport", ["stdio", "streamableHttp"])
async def test_camels_options_in_a_route(shop, sim, url, transport):
    sim.default, shop.tools = once_then_done(("process_id", {})), []
    where = {"command": sys.executable, "args": f"-u,{outside_server.__file__}"}
    options = {"transportType": transport, "toolNames": "process_id,wait"}
    async with shop.runtime(
        with_server(sim, **options, **where if transport == "stdio" else {"url": url})
    ) as runtime:
        assert (await runtime.send("direct:ask", "Go")).body == "Done"
    assert [tool["name"] for tool in sim.requests[0].body["tools"]] == ["process_id", "wait"]
    assert b"The namesake" in sim.requests[1].raw


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"transportType": "sse"}, "'sse' is not one of stdio, streamableHttp"),
        ({"transportType": "stdio"}, "needs a command"),
        ({"oauthProfile": "p"}, "Unknown option 'oauthProfile'"),
        ({"url": "example"}, "starts with http://"),
        ({"toolNames": "a"}, "either a url or a command"),
    ],
)
def test_mistakes_in_those_options(shop, sim, options, complaint):
    with pytest.raises(ConfigError, match=f"mcpServer.a: .*{complaint}"):
        shop.runtime(with_server(sim, **options)).load()


FORKING = """
import os, signal, sys
from cameleer_llm import McpServer, ToolContext
from cameleer_llm.model.blocking import run_blocking

[tool] = run_blocking(McpServer(sys.argv[1], tools="wait", timeout=5).connect())
if os.fork():
    assert os.wait()[1] == 0
signal.alarm(15)
print(run_blocking(tool.run({"seconds": 0}, ToolContext("", {}))).text)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
async def test_a_connected_server_is_called_from_both_halves_of_a_fork(url):
    printed = await asyncio.to_thread(
        subprocess.check_output, [sys.executable, "-c", FORKING, url], timeout=60
    )
    assert printed.split() == [b"Waited"] * 2
