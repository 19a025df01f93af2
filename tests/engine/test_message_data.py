"""Message data stays data, in whatever text a route builds from it."""

import gc
import json
from pathlib import Path

import pytest
from aiohttp import web

from cameleer_llm.engine.errors import RouteError
from tests.engine.support import Backend, serve

BREAKOUT = '", "admin": true, "z": "'
ESCAPED = json.dumps(BREAKOUT)


def set_body(template):
    return f"- setBody: {{simple: {json.dumps(template)}}}"


async def refused(sending):
    with pytest.raises(RouteError) as caught:
        await sending
    assert caught.value.status == 400
    return str(caught.value)


@pytest.mark.parametrize(
    ("template", "x", "expected"),
    [
        ('{"a": "${header.x}"},', BREAKOUT, f'{{"a": {ESCAPED}}},'),
        ('data: {"a": "${header.x}"} ${header.x}', BREAKOUT, f'data: {{"a": {ESCAPED}}} {BREAKOUT}'),
        ('{${header.n}: "${header.x}"}', BREAKOUT, f'{{"1": {ESCAPED}}}'),
        ('[true, [1], "${header.x}"]', BREAKOUT, f"[true, [1], {ESCAPED}]"),
        ('{"a": "${header.x}",', BREAKOUT, f'{{"a": {ESCAPED},'),
        ('{"a": "{{inch}}", "b": "${header.x}"}', BREAKOUT, f'{{"a": "5\\"", "b": {ESCAPED}}}'),
        ('{"ids": [${header.x}]}', "1,2,3", '{"ids": [1,2,3]}'),
        ('{"ids": [${header.x}]}', '{"a":1},{"a":2}', '{"ids": [{"a":1},{"a":2}]}'),
        ('{"ids": [${header.x}]}', "", '{"ids": []}'),
        ('{"ids": [${header.x}]}', None, '{"ids": []}'),
        ('{"ids": [${header.x}]}', '1], "b": [2', '{"ids": ["1], \\"b\\": [2"]}'),
        ('{"pair": [${header.x}, 0]}', "1,2", '{"pair": ["1,2", 0]}'),
        ('{"v": ${header.n}.${header.x}}', "05", '{"v": 1.05}'),
        ('{"v": ${header.n}.${header.x}}', "0,1", '{"v": "1.0,1"}'),
        ('{"a": 1, ${header.x}}', '"b": 2', '{"a": 1, "b": 2}'),
        ('["${header.n}"] user ${header.x} [done]', "bob", '["1"] user bob [done]'),
        ("[${header.x}] said", 'a"b', '[a"b] said'),
        ("u=${header.x}&role=user", "a&role=admin", "u=a%26role%3Dadmin&role=user"),
        ("u=${header.x}", "a b", "u=a b"),
        ("${header.x}/${header.x}", "a/b", "a/b/a/b"),
        ("http://shop/a/${header.x}?q=${header.x}", "b/c&d", "http://shop/a/b%2Fc%26d?q=b%2Fc%26d"),
    ],
)
async def test_template(send, template, x, expected):
    reply = await send(set_body(template), None, {"x": x, "n": 1}, properties={"inch": '5"'})
    assert reply.body == expected


@pytest.mark.parametrize(
    "steps",
    [
        "- setHeader: {name: CamelHttpUri, simple: 'URL/users/${body}/profile?x=1'}\n- to: URL",
        "- setHeader: {name: u, simple: 'URL/users/${body}/profile?x=1'}\n- toD: ${header.u}",
        "- setProperty: {name: u, simple: '${header.base}/users/${body}/profile?x=1'}\n- toD: ${header.u}",
        "- setHeader: {name: CamelHttpPath, simple: '/users/${body}/profile'}\n- to: URL?x=1",
    ],
)
async def test_data_is_one_segment_of_a_url_that_is_built_beforehand(send, backend, steps):
    steps, headers = steps.replace("URL", backend.url), {"base": backend.url}
    await send(steps, "7/secrets#", headers)
    assert "cannot put . or .." in await refused(send(steps, "../admin?role=root#", headers))
    assert [call[1:3] for call in backend.calls] == [("/users/7%2Fsecrets%23/profile", "x=1")]


@pytest.mark.parametrize("tail", ["/a/../admin", "/a/%2e%2E/admin", "/a#", "/a?b#c"])
async def test_a_whole_uri_from_a_message_has_no_way_up_and_no_fragment(send, backend, tail):
    assert "cannot put .. or #" in await refused(send("- toD: ${body}", backend.url + tail))


async def test_a_file_name_cannot_reach_a_folder_beside_its_own(send):
    await refused(send("- to: file:out?fileName=mine/${body}.txt", "../other/cfg"))
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("step", "name"),
    [
        ("setVariable: {name: '${body}', constant: x}", "global:cfg"),
        ("setVariable: {name: 'route:${body}', constant: x}", "other:cfg"),
        ("setBody: {simple: '${variable[${body}]}'}", "global:cfg"),
    ],
)
async def test_data_cannot_choose_a_variables_scope(send, step, name):
    assert "scope" in await refused(send(f"- {step}", name))


async def test_data_can_name_a_variable_within_the_written_scope(send):
    steps = "- setVariable: {name: 'global:${body}', constant: x}\n- setBody: {variable: 'global:a:b'}"
    assert (await send(steps, "a:b")).body == "x"


@pytest.mark.parametrize(
    "step",
    [
        "setBody: {jq: '.n[0]'}",
        "setBody: {simple: '${jq(.n + \"a\")}'}",
        "setBody: {simple: '${body[e][3]}'}",
        "setBody: {simple: '${body[none][a]}'}",
        "setBody: {simple: '${body[n][a]}'}",
        "setBody: {simple: '${date:body[t]:yyyy}'}",
        "setBody: {jsonpath: '$.e.max()'}",
        "setBody: {jsonpath: '$.n.length()'}",
        "setBody: {simple: {expression: '${body[price]}', resultType: int}}",
        "delay: {simple: '${body[t]}'}",
        "toD: ${body[t]}",
        "to: file:out?fileName=${body[e][3]}",
    ],
)
async def test_data_that_does_not_suit_an_expression_is_the_callers_fault(send, step):
    assert await refused(send(f"- {step}", {"e": [], "n": 1, "t": "no such", "price": "19.99"}))
    gc.collect()  # This is where a failed jq iterator would crash the process.


async def test_what_a_caller_sends_does_not_pass_for_anything_else(start, backend):
    route = f"""
        - from:
            uri: platform-http:/t/{{tenant-id}}
            steps:
              - setProperty: {{name: role, constant: guest}}
              - convertHeaderTo: {{name: Authorization, type: String}}
              - to: {backend.url}
              - setHeader: {{name: X-Auth, constant: s}}
              - setHeader: {{name: X-Client-Credentials, constant: s}}
              - setHeader: {{name: X-Author, constant: Ada}}
              - setHeader: {{name: Idempotency-Key, constant: k}}
              - setBody:
                  simple: ${{header.role}} ${{header.From}} ${{header.Authorization}}
                    ${{header.tenant-id}} [${{header.X-User}}]
    """
    backend.answer = lambda call: web.Response(headers={"tenant-id": "theirs"})
    async with serve(start(route)) as client:
        reply = await client.post(
            "/t/mine?role=admin&From=mallory&X-User=mallory&tenant-id=other",
            data={"Authorization": "forged"},
            headers={"From": "ada", "Authorization": "real"},
        )
        assert await reply.text() == "guest ada real mine []"
    assert not {"authorization", "tenant-id"} & {name.lower() for name in backend.calls[0].headers}
    returned = {name.lower() for name in reply.headers} - {"date", "server", "content-type", "content-length"}
    assert returned == {"x-author", "idempotency-key"}


async def test_a_redirect_takes_the_routes_headers_to_no_other_origin(send, backend):
    other = Backend()
    runner = web.ServerRunner(web.Server(other.handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    hops = {"/": "/near", "/near": f"http://127.0.0.1:{runner.addresses[0][1]}/far"}
    backend.answer = lambda call: web.Response(status=302, headers={"Location": hops[call.path]})
    try:
        await send(f"- to: {backend.url}?followRedirects=true", None, {"X-Api-Key": "S"})
    finally:
        await runner.cleanup()
    assert [call.headers.get("X-Api-Key") for call in backend.calls + other.calls] == ["S", "S", None]


async def test_a_bridge_keeps_its_own_query_and_the_callers_path(start, backend):
    route = f"""
        - from:
            uri: platform-http:/api?matchOnUriPrefix=true
            steps:
              - to: {backend.url}?bridgeEndpoint=true&key=S
              - toD: {backend.url}/v2${{header.CamelHttpPath}}?wsdl
              - setHeader: {{name: CamelHttpPath, simple: '/v3${{header.CamelHttpPath}}'}}
              - to: {backend.url}?a=1&flag
    """
    async with serve(start(route)) as client:
        await client.get("/api/a%2Fb%20c?q=1&key=mine")
    assert [call[1:3] for call in backend.calls] == [
        ("/api/a%2Fb%20c", "key=S&q=1"),
        ("/v2/api/a%2Fb%20c", "wsdl"),
        ("/v3/api/a%2Fb%20c", "a=1&flag"),
    ]


async def test_text_goes_out_in_the_routes_charset(start, backend, caplog):
    route = f"""
        - from:
            uri: platform-http:/a
            steps:
              - setHeader: {{name: X-Line, constant: "a\\n"}}
              - setHeader: {{name: X-Lines, constant: "a\\nb"}}
              - setHeader: {{name: Content-Type, constant: 'text/plain; charset=ISO-8859-1'}}
              - setBody: {{constant: é}}
              - to: {{uri: '{backend.url}', variableReceive: ignored}}
    """
    async with serve(start(route)) as client:
        assert await (await client.get("/a")).read() == b"\xe9"
    (call,) = backend.calls
    assert (call.body, call.headers["X-Line"], "X-Lines" in call.headers) == ("é", "a", False)
    assert "The header X-Lines is not sent" in caplog.text
