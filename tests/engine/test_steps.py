import asyncio
from pathlib import Path

import pytest

from cameleer_llm.engine import Exchange
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.strategies import JoinedText
from tests.engine.support import in_virtual_time, now

JOINED = "aggregationStrategy: '#class:org.apache.camel.processor.aggregate.StringAggregationStrategy'"
GROUPED = "aggregationStrategy: '#class:GroupedBodyAggregationStrategy'"
LETTERS = "".join(
    f"- from: {{uri: 'direct:{x}', steps: [setBody: {{simple: '${{body}}{x}'}}]}}\n" for x in "abc"
)


@pytest.mark.parametrize(
    ("steps", "body", "expected"),
    [
        (
            "- choice: {when: [{simple: '${body} > 1', steps: [to: 'direct:a']}, constant: true]}",
            2,
            "2a",
        ),
        ("- choice: {when: [{constant: false, steps: []}], otherwise: {steps: [to: 'direct:b']}}", "", "b"),
        ("- filter: {constant: false, steps: [to: 'direct:a']}\n- to: direct:b", "", "b"),
        ("- filter: {constant: true, steps: [stop: {}]}\n- to: direct:b", "x", "x"),
        ("- loop: {constant: 3, steps: [setBody: {simple: '${body}${header.CamelLoopIndex}'}]}", "", "012"),
        ("- loop: {constant: 3, copy: true, steps: [to: 'direct:a']}", "", "a"),
        ("- loop: {simple: '${body.length()} < 2', doWhile: true, steps: [to: 'direct:a']}", "", "aa"),
        ("- multicast: {steps: [to: 'direct:a', to: 'direct:b']}", "x", "xb"),
        (
            f"- multicast: {{{JOINED}, parallelProcessing: true, steps: [to: 'direct:a', to: 'direct:b']}}",
            "x",
            "xaxb",
        ),
        (f"- recipientList: {{{GROUPED}, simple: 'direct:a, direct:${{body}}'}}", "c", ["ca", "cc"]),
        (
            "- recipientList: {simple: '${body}', ignoreInvalidEndpoints: true}",
            "direct:a,x:y",
            "direct:a,x:ya",
        ),
        ("- routingSlip: {constant: 'direct:b,direct:a'}", "", "ba"),
        ("- split: {simple: '${body}', steps: [to: 'direct:a']}", "1,2", "1,2"),
        (f"- split: {{{JOINED}, simple: '${{body}}', steps: [to: 'direct:a']}}", "1,2", "1a2a"),
        (
            f"- split: {{{GROUPED}, simple: '${{body}}', steps: [setBody: {{simple: '${{body.key}}'}}]}}",
            {"k": 1},
            ["k"],
        ),
        (f"- split: {{{GROUPED}, simple: '${{body}}', steps: []}}", [], []),
        ("- enrich: {simple: 'direct:${body}'}", "a", "aa"),
        (f"- enrich: {{{JOINED}, uri: 'direct:a'}}", "x", "xxa"),
        ("- toD: {uri: direct, parameters: {name: '${body}'}}", "b", "bb"),
        (
            "- to: {uri: 'direct:a', variableReceive: v}\n- setBody: {simple: '${body}|${variable.v}'}",
            "x",
            "x|xa",
        ),
        ("- setVariable: {name: v, constant: y}\n- to: {uri: 'direct:a', variableSend: v}", "x", "ya"),
        ("- convertBodyTo: java.lang.Double", b"2", 2.0),
        ("- convertBodyTo: {type: String, charset: latin-1}", b"\xe9", "é"),
        ("- marshal: {json: {}}", {"a": [1, "é"]}, '{"a":[1,"é"]}'.encode()),
        ("- marshal: {base64: {}}\n- unmarshal: {base64: {}}", b"\xff" * 100, b"\xff" * 100),
        (
            "- unmarshal: {csv: {useMaps: true}}",
            b'\xef\xbb\xbfa,b\r\n1,"x,\ny"\r\n\r\n',
            [{"a": "1", "b": "x,\ny"}],
        ),
        ("- unmarshal: {csv: {delimiter: ;, skipHeaderRecord: true}}", "a;b\n1;2", [["1", "2"]]),
        ("- marshal: {csv: {header: [b, a]}}", [{"a": 'x"', "b": True}], b'b,a\r\ntrue,"x"""\r\n'),
    ],
)
async def test_step(send, steps, body, expected):
    assert (await send(steps, body, others=LETTERS)).body == expected


@pytest.mark.parametrize(
    ("steps", "body", "message"),
    [
        ("- validate: {simple: '${body} > 1'}", 1, "Validation failed for Predicate"),
        ("- unmarshal: {json: {}}", "{oops", "not JSON"),
        ("- unmarshal: {json: {}}", "[" * 200 + "]" * 200, "nested over 128"),
        ("- unmarshal: {json: {}}", "[" * 1_000_000, "nested over 128"),
        ("- unmarshal: {csv: {useMaps: true}}", "a,b\n1", "record 1 has 1 values"),
        ("- unmarshal: {base64: {}}", "a*b", "not base64"),
        ("- loop: {simple: '${body}', steps: []}", 10**9, "over 1,000,000 times"),
        ("- to: direct:in", "", "over 64 deep"),
        ("- setBody: {simple: '${body[a]}'}", "{}", "unmarshal it first"),
        ("- setHeader: {name: '${body}', constant: x}", "CamelHttpUri", "cannot name a Camel"),
        ("- toD: log:${body}", "a?level=OFF", "cannot add options"),
        ("- toD: ${body}", "log:a?level=OFF", "cannot add options"),
        ("- toD: file:out/${body}", "../up", r"cannot put \. or \.\."),
        ("- toD: file:${body}", "/absolute", "cannot make a path absolute"),
        ("- toD: http://127.0.0.1${body}", "@127.0.0.2", "cannot change a URL's host"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_bad_message(send, steps, body, message):
    with pytest.raises(RouteError, match=message):
        await send(steps, body)


async def test_headers_properties_and_variables(start):
    steps = """
        - setHeaders:
            headers: [{name: a1, constant: 1}, {name: a2, simple: '${header.a1}'}, {name: b, constant: 2}]
        - convertHeaderTo: {name: a2, type: int}
        - removeHeaders: {pattern: 'A*', excludePattern: a2}
        - removeHeader: b
        - setProperty: {name: p, constant: x}
        - removeProperties: 'p|q'
        - setVariable: {name: 'global:count', simple: '${variable.global:count}.'}
        - setBody: {simple: '${exchangeProperty.p}${variable.global:count}'}
    """
    async with start(steps) as runtime:
        await runtime.send("direct:in")
        reply = await runtime.send("direct:in")
    assert (reply.body, dict(reply.headers)) == ("..", {"a2": 1})


async def test_beans(send):
    Path("pricing_beans.py").write_text(
        "class Tax:\n"
        "    def __init__(self, rate): self.rate = float(rate)\n"
        "    def add(self, amount: int, headers): headers['taxed'] = True; return amount * (1 + self.rate)\n"
        "async def describe(exchange): return f'{exchange.body:.0f} EUR'\n"
    )
    steps = "- bean: tax\n- bean: {beanType: pricing_beans.describe}\n- to: bean:shout"
    others = "- beans: [{name: tax, type: pricing_beans.Tax, properties: {rate: 0.5}}]"
    reply = await send(steps, "10", others=others, beans={"shout": lambda body: body + "!"})
    assert (reply.body, reply.headers["taxed"]) == ("15 EUR!", True)


async def test_a_python_aggregation_strategy(send):
    steps = "- split: {simple: '${body}', aggregationStrategy: total, steps: []}"
    assert (await send(steps, [1, 2, 3], beans={"total": lambda so_far, n: (so_far or 0) + n})).body == 6


@in_virtual_time
async def test_a_parallel_split_is_bounded_and_keeps_its_order(send):
    steps = f"""
        - split:
            simple: ${{body}}
            parallelProcessing: true
            maxConcurrency: 2
            {GROUPED}
            steps: [delay: {{simple: '${{body}}'}}]
    """
    assert (await send(steps, [3000, 1000, 1000, 2000])).body == [3000, 1000, 1000, 2000]
    assert now() == 4


@in_virtual_time
async def test_a_parallel_timeout_keeps_what_has_come(send):
    options = f"parallelProcessing: true, timeout: 2s, {GROUPED}"
    steps = f"- split: {{simple: '${{body}}', {options}, steps: [delay: {{simple: '${{body}}'}}]}}"
    assert (await send(steps, [9000, 1000])).body == [1000]
    assert now() == 2


@pytest.mark.parametrize(("stops", "seen"), [(False, ["1", "2", "3"]), (True, ["1", "2"])])
async def test_a_failed_part_fails_the_split(routes, send, stops, seen):
    part = routes.mock("mock:part", None, ValueError("second"), None)
    with pytest.raises(ValueError, match="second"):
        await send(f"- split: {{tokenize: ',', stopOnException: {stops}, steps: [to: 'mock:part']}}", "1,2,3")
    assert part.bodies == seen
    assert part.received[1].properties == {
        "CamelToEndpoint": "mock:part",
        "CamelSplitIndex": 1,
        "CamelSplitSize": 3,
        "CamelSplitComplete": False,
    }


@pytest.mark.parametrize(
    ("completion", "groups"),
    [
        ("completionSize: 2", ["ab", "cd"]),
        ("completionSizeExpression: {header: size}, forceCompletionOnStop: true", ["abc", "x", "d"]),
        ("completionPredicate: {simple: '${body} contains \"bc\"'}", ["abc"]),
        ("completionPredicate: {simple: '${body} == \"b\"'}, eagerCheckCompletion: true", ["ab"]),
        ("completionTimeout: 2500", ["x", "abcd"]),
        ("completionInterval: 2500", ["ab", "x", "cd"]),
    ],
)
@in_virtual_time
async def test_aggregate(routes, start, completion, groups):
    done = routes.mock("mock:done")
    options = f"correlationExpression: {{header: key}}, {JOINED}, {completion}"
    steps = f"- aggregate: {{{options}, steps: [to: 'mock:done']}}"
    async with start(steps) as runtime:
        for key, body in ["1a", "2x", "1b", "1c", "1d"]:
            assert (await runtime.send("direct:in", body, {"key": key, "size": 3})).body == body
            await asyncio.sleep(1)
    assert done.bodies == groups


@in_virtual_time
async def test_a_wire_tap_gets_a_copy_and_is_drained(routes, start, caplog):
    tapped = routes.mock("mock:tap", OSError("tap down"))
    tap = "- from: {uri: 'direct:tap', steps: [delay: 5s, to: 'mock:tap']}"
    async with start("- wireTap: direct:tap\n- setBody: {constant: changed}", tap) as runtime:
        assert ((await runtime.send("direct:in", "first")).body, now()) == ("changed", 0)
    assert tapped.bodies == ["first"]
    assert "failed in route route2: OSError" in caplog.text


@pytest.mark.parametrize(
    ("options", "times"),
    [
        ("timePeriodMillis: 10s", [0, 0, 10, 10, 20]),
        ("timePeriodMillis: 10s, correlationExpression: {header: odd}", [0, 0, 0, 0, 10]),
        ("mode: ConcurrentRequests", [0, 0, 3, 3, 6]),
        ("rejectExecution: true", [0, 0]),
    ],
)
@in_virtual_time
async def test_throttle(routes, start, options, times):
    passed = []
    routes.mock("mock:api", lambda _: passed.append(now()))
    async with start(f"- throttle: {{constant: 2, {options}}}\n- to: mock:api\n- delay: 3s") as runtime:
        await asyncio.gather(
            *(runtime.send("direct:in", n, {"odd": n % 2}) for n in range(5)), return_exceptions=True
        )
    assert passed == times


@pytest.mark.parametrize(
    ("balancer", "picked"),
    [
        ("roundRobinLoadBalancer: {}", "abcabc"),
        ("weighted: {distributionRatio: '2,0,1', roundRobin: true}", "aacaac"),
        ("weightedLoadBalancer: {distributionRatio: '0,1,0'}", "bbbbbb"),
        ("stickyLoadBalancer: {correlationExpression: {constant: k}}", "bbbbbb"),
        ("failoverLoadBalancer: {roundRobin: true}", "abcabc"),
    ],
)
async def test_load_balance(start, balancer, picked):
    steps = f"- loadBalance: {{{balancer}, steps: [to: 'direct:a', to: 'direct:b', to: 'direct:c']}}"
    async with start(steps, LETTERS) as runtime:
        assert "".join([(await runtime.send("direct:in", "")).body for _ in range(6)]) == picked


async def test_failover_only_for_the_listed_classes(routes, start):
    routes.mock("mock:first", OSError(), ValueError("not listed"))
    steps = "- loadBalance: {failover: {exception: [IOException]}, steps: [to: 'mock:first', to: 'direct:b']}"
    async with start(steps, LETTERS) as runtime:
        assert (await runtime.send("direct:in", "")).body == "b"
        with pytest.raises(ValueError, match="not listed"):
            await runtime.send("direct:in", "")


@in_virtual_time
async def test_a_circuit_opens_on_timeouts_and_closes_after_a_good_trial(start):
    steps = """
        - circuitBreaker:
            resilience4jConfiguration:
              {slidingWindowSize: 2, timeoutEnabled: true, permittedNumberOfCallsInHalfOpenState: 1}
            steps: [delay: {simple: '${body}'}, setBody: {constant: ok}]
        - onFallback: {steps: [setBody: {simple: '${exception.class.simpleName}'}]}
        - setBody: {simple: '${body} ${exchangeProperty.CamelCircuitBreakerState}'}
    """
    async with start(steps) as runtime:
        replies = [(await runtime.send("direct:in", wait)).body for wait in (0, 5000, 0)]
        await asyncio.sleep(60)
        replies.append((await runtime.send("direct:in", 0)).body)
    assert replies == ["ok CLOSED", "TimeoutException OPEN", "CallNotPermittedException OPEN", "ok CLOSED"]


@in_virtual_time
async def test_a_bulkhead_refuses_a_crowd_and_slow_calls_open_the_circuit(start):
    steps = """
        - circuitBreaker:
            resilience4jConfiguration:
              bulkheadEnabled: true
              bulkheadMaxConcurrentCalls: 2
              slowCallDurationThreshold: 1s
              slidingWindowType: TIME_BASED
              minimumNumberOfCalls: 2
            steps: [delay: 2s]
            onFallback: {steps: [setBody: {simple: '${exception.message}'}]}
    """
    async with start(steps) as runtime:
        replies = await asyncio.gather(*(runtime.send("direct:in", "ok") for _ in range(3)))
        assert [reply.body for reply in replies] == ["ok", "ok", "The circuit's bulkhead is full."]
        assert (await runtime.send("direct:in")).body == "The circuit is open."


@in_virtual_time
async def test_a_parallel_split_stops_on_a_failure_but_lets_started_parts_end(routes, send):
    ended = routes.mock("mock:ended")
    steps = """
        - split:
            simple: ${body}
            parallelProcessing: true
            maxConcurrency: 2
            stopOnException: true
            steps: [delay: {simple: '${body}'}, validate: {simple: '${body} != 1'}, to: 'mock:ended']
    """
    with pytest.raises(RouteError, match="Validation failed"):
        await send(steps, [5000, 1, 2, 3])
    assert ended.bodies == [5000]


@in_virtual_time
async def test_cancelling_a_parallel_step_cancels_its_branches(routes, start):
    ended = routes.mock("mock:ended")
    steps = "- split: {constant: '1,2', parallelProcessing: true, steps: [delay: 10s, to: 'mock:ended']}"
    async with start(steps) as runtime:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(runtime.send("direct:in"), 1)
        await asyncio.sleep(60)
    assert ended.bodies == []


@pytest.mark.parametrize(
    ("how", "body", "parts"),
    [
        ("jq: '.[]'", [{"a": 1}], [{"a": 1}]),
        ("jq: '.[]'", ["Doe, J"], ["Doe, J"]),
        ("jq: '.[]'", [[1, 2]], [[1, 2]]),
        ("jq: '.[]'", [], []),
        ("jq: .a", {"a": [1, 2]}, [1, 2]),
        ("jq: '[.[] | .a]'", [{"a": 1}, {"a": 2}], [1, 2]),
        (r"simple: '${body}', delimiter: '\n'", "a\nb", ["a", "b"]),
    ],
)
async def test_the_parts_of_a_split(routes, send, how, body, parts):
    part = routes.mock("mock:part")
    await send(f"- split: {{{how}, steps: [to: 'mock:part']}}", body)
    assert part.bodies == parts


@pytest.mark.parametrize("twice", ["loop: {constant: 2", "split: {constant: 'a,b'"])
@in_virtual_time
async def test_a_message_does_not_wait_for_its_own_place_at_a_throttle(routes, start, twice):
    passed = []
    routes.mock("mock:passed", lambda _: passed.append(now()))
    gate = "- from: {uri: 'direct:gate', steps: [throttle: {constant: 1, mode: ConcurrentRequests}, to: 'mock:passed']}"
    steps = f"- to: direct:gate\n- {twice}, steps: [to: 'direct:gate']}}\n- delay: 1s"
    async with start(steps, gate) as runtime, asyncio.timeout(60):
        await asyncio.gather(runtime.send("direct:in"), runtime.send("direct:in"))
    assert passed == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(("strategy", "expected"), [("UseOriginal", ["a", "d"]), ("String", ["abc", "def"])])
async def test_a_group_that_a_predicate_finishes(routes, send, strategy, expected):
    group = routes.mock("mock:group")
    steps = f"""
        - split:
            constant: a,b,c,d,e,f
            steps:
              - aggregate:
                  correlationExpression: {{constant: all}}
                  aggregationStrategy: '#class:{strategy}AggregationStrategy'
                  completionPredicate: ${{exchangeProperty.CamelAggregatedSize}} == 3
                  steps: [to: 'mock:group']
    """
    await send(steps)
    assert group.bodies == expected


async def test_joined_text_converts_each_body_once_however_often_it_is_looked_at():
    conversions = []

    class Body:
        def __str__(self):
            conversions.append(self)
            return "x"

    strategy, state = JoinedText(delimiter=","), None
    for _ in range(50):
        state = await strategy.add(state, Exchange(Body()))
        text = strategy.result(state).body
    assert (text, len(conversions)) == (",".join("x" * 50), 50)


async def test_work_that_is_queued_without_end_has_a_short_name_that_is_always_new():
    exchange, names = Exchange(), set()
    exchange.scope = "tool"
    for _ in range(2000):
        exchange = await exchange.detach()
        names |= {exchange.place, exchange.scope}
    assert len(names) == 4000
    assert max(map(len, names)) <= 1000


async def test_a_strategy_may_be_an_object_with_an_async_call(send):
    class Add:
        async def __call__(self, total, body):
            return (total or 0) + body

    steps = "- split: {simple: '${body}', aggregationStrategy: add, steps: []}"
    assert (await send(steps, [1, 2], beans={"add": Add()})).body == 3


async def test_loading_a_bean_does_not_read_its_properties(send):
    class Shop:
        @property
        def connection(self):
            raise OSError("Not connected yet.")

        def price(self, body):
            return 5

    assert (await send("- bean: shop", beans={"shop": Shop()})).body == 5


@in_virtual_time
async def test_a_group_times_out_even_if_its_predicate_has_failed(routes, start):
    group = routes.mock("mock:group")
    steps = """
        - aggregate:
            correlationExpression: {constant: all}
            aggregationStrategy: '#class:UseLatestAggregationStrategy'
            completionPredicate: {simple: '${body} > 5'}
            completionTimeout: 1s
            steps: [to: 'mock:group']
    """
    async with start(steps) as runtime:
        with pytest.raises(RouteError, match="not a number"):
            await runtime.send("direct:in", "many")
    assert group.bodies == ["many"]


@in_virtual_time
async def test_a_throttle_takes_up_a_new_limit_while_it_is_busy(start):
    async def finished_at(limit):
        await runtime.send("direct:in", limit)
        return now()

    async with start("- throttle: {mode: ConcurrentRequests, simple: '${body}'}\n- delay: 1s") as runtime:
        assert await asyncio.gather(*map(finished_at, [1, 1, 3, 3])) == [1, 1, 1, 2]
