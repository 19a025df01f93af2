import pytest

from cameleer_llm import ModelError
from cameleer_llm.engine.errors import RouteError
from tests.engine.support import in_virtual_time, now

RETRY = """- errorHandler:
    defaultErrorHandler: {redeliveryPolicy: {maximumRedeliveries: 3, useExponentialBackOff: true}}
"""


def on(exception, answer, more="handled: {constant: true}"):
    return (
        f"- onException: {{exception: ['{exception}'], {more}, steps: [setBody: {{simple: '{answer}'}}]}}\n"
    )


@in_virtual_time
async def test_only_the_failing_step_is_redelivered_with_its_message_restored(routes, send):
    def spoil(exchange):
        exchange.body = "spoiled"
        raise OSError

    before, flaky = routes.mock("mock:before"), routes.mock("mock:flaky", spoil, spoil, "done")
    reply = await send(
        "- filter: {constant: true, steps: [to: 'mock:before', to: 'mock:flaky']}", "x", others=RETRY
    )
    assert (before.bodies, flaky.bodies, now()) == (["x"], ["x"] * 3, 1 + 2)
    assert (reply.body, reply.headers["CamelRedeliveryCounter"]) == ("done", 2)


@pytest.mark.parametrize(("handler", "calls_before"), [("", 1), ("errorHandler: {noErrorHandler: {}},", 4)])
@in_virtual_time
async def test_a_caller_retries_only_a_route_without_a_handler(routes, send, handler, calls_before):
    before, broken = routes.mock("mock:before"), routes.mock("mock:broken", OSError())
    sub = (
        f"- route: {{{handler} from: {{uri: 'direct:sub', steps: [to: 'mock:before', to: 'mock:broken']}}}}\n"
    )
    with pytest.raises(OSError):
        await send("- to: direct:sub", others=RETRY + sub)
    assert (len(before.bodies), len(broken.bodies)) == (calls_before, 4)


@pytest.mark.parametrize(
    ("error", "name"),
    [
        (ModelError("down", status=503), "ModelError"),
        (ModelError("down"), "cameleer_llm.core.errors.ModelError"),
        (ModelError("down"), "com.openai.errors.OpenAIException"),
        (ConnectionRefusedError("down"), "java.io.IOException"),
        (ValueError("down"), "java.lang.IllegalArgumentException"),
        (ZeroDivisionError("down"), "ArithmeticError"),
        (LookupError("down"), "java.lang.RuntimeException"),
        (RouteError("JsonValidationException", "down"), "org.apache.camel.ValidationException"),
    ],
)
async def test_classes_match_by_java_or_python_name(routes, send, error, name):
    routes.mock("mock:a", error)
    assert (
        await send("- to: mock:a\n- setBody: {constant: x}", others=on(name, "${exception.message}"))
    ).body == "down"
    caught = f"- doTry: {{steps: [to: 'mock:a'], doCatch: [{{exception: [{name}], steps: []}}]}}"
    assert (await send(f"{caught}\n- setBody: {{constant: went on}}")).body == "went on"


async def test_the_nearest_class_wins_and_on_when_filters(routes, start):
    wrapped = RuntimeError()
    wrapped.__cause__ = FileNotFoundError()
    routes.mock("mock:a", ConnectionRefusedError(), ConnectionRefusedError(), wrapped, KeyError())
    only_first = "handled: true, onWhen: {simple: '${body} == 0'}"
    clauses = on("Exception", "any") + on("FileNotFoundError", "file") + on("IOException", "io")
    async with start("- to: mock:a", clauses + on("SocketException", "socket", only_first)) as runtime:
        assert [(await runtime.send("direct:in", n)).body for n in range(4)] == [
            "socket",
            "io",
            "file",
            "any",
        ]


async def test_plain_and_continued_clauses(send):
    steps = """
        - throwException: {exceptionType: com.acme.Declined, message: 'no ${body}'}
        - setBody: {simple: '${body}!'}
    """
    assert (await send(steps, others=on("com.acme.Declined", "noted", "continued: true"))).body == "noted!"
    with pytest.raises(RouteError, match="no card"):
        await send(steps, "card", others=on("RuntimeException", "noted", "handled: false"))


async def test_a_routes_own_clause_beats_the_files(send):
    steps = on("Exception", "own") + "- throwException: {exceptionType: ValueError}"
    assert (await send(steps, others=on("Exception", "file"))).body == "own"


async def test_a_failure_handled_in_a_called_route_ends_the_caller(send):
    sub = "- from: {uri: 'direct:sub', steps: [throwException: {exceptionType: ValueError}]}\n"
    for call in ("to: direct:sub", "enrich: direct:sub", "recipientList: {constant: 'direct:sub'}"):
        assert (
            await send(f"- {call}\n- setBody: {{constant: x}}", others=sub + on("Exception", "no"))
        ).body == "no"


async def test_do_try_has_no_handler_and_always_finishes(routes, send):
    broken, finish = routes.mock("mock:broken", OSError()), routes.mock("mock:finally")
    steps = """
        - doTry:
            steps:
              - to: mock:broken
              - doCatch: {exception: [ValueError], steps: []}
              - doFinally: {steps: [to: 'mock:finally']}
    """
    with pytest.raises(OSError):
        await send(steps, others=RETRY + on("Exception", "handled"))
    assert len(broken.bodies) == len(finish.bodies) == 1


async def test_the_dead_letter_channel_gets_the_original(routes, start):
    dead = routes.mock("mock:dead", None, OSError("full"))
    handler = """
        - errorHandler: {deadLetterChannel: {deadLetterUri: 'direct:dead', useOriginalMessage: true}}
        - from: {uri: 'direct:dead', steps: [to: 'mock:dead']}
    """
    async with start(
        "- setBody: {constant: changed}\n- throwException: {exceptionType: ValueError}", handler
    ) as runtime:
        await runtime.send("direct:in", "first")
        with pytest.raises(OSError, match="full"):
            await runtime.send("direct:in", "second")
    assert dead.bodies == ["first", "second"]
    assert isinstance(dead.received[0].exception, ValueError)


async def test_on_completion_runs_once_for_each_exchange(routes, start):
    always, failed = routes.mock("mock:always"), routes.mock("mock:failed")
    others = """
        - onCompletion: {steps: [to: 'mock:always', setBody: {constant: unseen}]}
        - onCompletion: {onFailureOnly: true, steps: [to: 'mock:failed']}
        - onCompletion: {mode: BeforeConsumer, steps: [setHeader: {name: late, constant: x}]}
        - from: {uri: 'direct:sub', steps: [validate: {simple: '${body} == 1'}]}
    """
    async with start("- to: direct:sub", others) as runtime:
        reply = await runtime.send("direct:in", 1)
        with pytest.raises(RouteError):
            await runtime.send("direct:in", 2)
    assert (reply.body, reply.headers["late"], always.bodies, failed.bodies) == (1, "x", [1, 2], [2])


@in_virtual_time
async def test_a_delay_pattern_and_retry_while(routes, send):
    tries = []
    routes.mock("mock:a", lambda _: tries.append(now()) or 1 / 0)
    policy = "redeliveryPolicy: {delayPattern: '2:1000;4:5000'}"
    retries = "retryWhile: {simple: '${header.CamelRedeliveryCounter} != 4'}"
    await send("- to: mock:a", others=on("Exception", "", f"handled: true, {policy}, {retries}"))
    assert tries == [0, 0, 1, 2, 7]


@pytest.mark.parametrize("fan_out", ["split: {constant: a, ", "multicast: {"])
async def test_a_dead_lettered_branch_frees_the_key_around_it(routes, start, fan_out):
    work = routes.mock("mock:work", OSError("down"), None)
    steps = f"- idempotentConsumer: {{constant: k, steps: [{fan_out}steps: [to: 'mock:work']}}]}}"
    async with start(steps, "- errorHandler: {deadLetterChannel: {deadLetterUri: 'mock:dead'}}") as runtime:
        for _ in range(3):
            await runtime.send("direct:in")
    assert len(work.received) == 2


@pytest.mark.parametrize(
    "call", ["to: 'direct:ask'", "enrich: 'direct:ask'", "multicast: {steps: [to: 'direct:ask']}"]
)
async def test_a_failure_names_the_route_and_the_endpoint_where_it_happened(routes, send, caplog, call):
    routes.mock("mock:model", OSError("down"))
    ask = "- route: {id: ask, from: {uri: 'direct:ask', steps: [to: 'mock:model']}}"
    where = "${exchangeProperty.CamelFailureRouteId} ${exchangeProperty.CamelFailureEndpoint}"
    steps = f"- doTry: {{steps: [{call}], doCatch: [steps: [setBody: {{simple: '{where}'}}]]}}"
    assert (await send(steps, others=ask)).body == "ask mock:model"
    await send("- wireTap: direct:outer", others=f"{ask}\n- from: {{uri: 'direct:outer', steps: [{call}]}}")
    assert "failed in route ask: " in caplog.text


async def test_a_later_branchs_failure_does_not_hide_where_the_first_one_was(send):
    steps = """
        - doTry:
            steps: [multicast: {steps: [to: 'direct:first', to: 'direct:second']}]
            doCatch: [steps: [setBody: {exchangeProperty: CamelFailureRouteId}]]
    """
    failing = (
        "- route: {id: %s, from: {uri: 'direct:%s', steps: [throwException: {exceptionType: KeyError}]}}\n"
    )
    others = "".join(failing % (name, name) for name in ("first", "second"))
    assert (await send(steps, others=others)).body == "first"
