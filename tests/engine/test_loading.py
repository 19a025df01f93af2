from pathlib import Path

import pytest

from cameleer_llm import ConfigError, Runtime


def test_every_mistake_is_reported_at_once_with_its_line(mistakes):
    found = mistakes("""
        - route:
            id: orders
            from:
              uri: direct:orders
              steps:
                - setHeadr: {name: a, constant: b}
                - to: direct:ordrs
                - split:
                    simple: ${bdy}
                    paralelProcessing: true
                    steps:
                      - log: "{{greting}}"
                      - to: "{{env:NOT_SET_ANYWHERE}}/x"
                - to: log:x?showHeders=true
                - resequence: {}
                - setBody: {groovy: x}
                - to: kafka:orders
                - marshal: {jaxb: {}}
        - routeTemplate: {}
    """, properties={"greeting": "hi"}).splitlines()  # fmt: skip
    expected = [
        (6, "Did you mean 'setHeader'"),
        (7, "Did you mean 'orders'"),
        (9, "Did you mean 'body'"),
        (10, "Did you mean 'parallelProcessing'"),
        (12, "Did you mean 'greeting'"),
        (13, "NOT_SET_ANYWHERE is not set"),
        (14, "Did you mean 'showHeaders'"),
        (15, "Camel's 'resequence' step is not supported"),
        (16, "Camel's 'groovy' language is not supported"),
        (17, "'kafka' component is not supported"),
        (18, "Camel's 'jaxb' data format is not supported"),
        (19, "Camel's 'routeTemplate' top-level key is not supported"),
    ]
    for line, (number, hint) in zip(found, expected, strict=True):
        assert line.startswith(f"test.yaml:{number}: ")
        assert hint in line


@pytest.mark.parametrize(
    ("yaml", "hint"),
    [
        ("- setBody:\n  constant: x", "'constant' is level with 'setBody'"),
        ("- log: {{greeting}}", "Quote a value that starts with a placeholder"),
        ("- log: a: b", "This is not YAML"),
        ("- setBody: {simple: a, simple: b}", "'simple' is given twice"),
        ("- setBody: {}", "needs one expression"),
        ("- setHeader: {constant: x}", "needs a valid 'name'"),
        ("- to: http://127.0.0.1/${body}", "only 'toD' fills in"),
        ("- to: http://127.0.0.1/?httpMethd=GET", "Did you mean 'httpMethod'"),
        ("- to: http://127.0.0.1/?oauth2ClientSecret=x", "'oauth2ClientSecret' is not supported"),
        ("- to: timer:x", "cannot be sent to"),
        ("- toD: dirct:${body}", "Did you mean 'direct'"),
        ("- wireTap: direct:nowhere", "No route starts from direct:nowhere"),
        ("- to: json-validator:file:none.json", "There is no file 'none.json'"),
        ("- bean: {ref: nobody}", "There is no bean 'nobody'"),
        ("- delay: {constant: soon}", "not a duration"),
        ("- doTry: {doCatch: [exception: [java.io.IOExeption]]}", "Did you mean 'java.io.IOException'"),
        ("- saga: {completionMode: MANUAL, steps: []}", "'MANUAL' is not one of AUTO"),
        ("- setBody: {jq: '.a |'}", "not a jq program"),
        ("- setBody: {jsonpath: '$.a[?('}", "not a JSONPath"),
        (
            "- route: {routeConfigurationId: x, from: {uri: 'direct:a', steps: []}}",
            "no routeConfiguration 'x'",
        ),
        ("- from: {uri: 'direct:a', steps: []}\n" * 2, "already starts from direct:a"),
        ("- beans: [{name: r, type: org.apache.camel.x.JdbcMessageIdRepository}]", "keys go to the store"),
    ],
)
def test_mistake(mistakes, yaml, hint):
    (found,) = mistakes(yaml).splitlines()
    assert found.startswith("test.yaml:")
    assert hint in found


async def test_nothing_starts_if_one_route_is_wrong(start):
    with pytest.raises(ConfigError):
        await start("- nope", "- from: {uri: 'file:inbox', steps: []}").__aenter__()
    assert not Path("inbox").exists()


def test_alias_bombs_and_deep_nesting_are_refused(mistakes):
    levels = "".join(f"- &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(30))
    assert "aliases expanded" in mistakes("- stop", f"- &a0 [x]\n{levels}")
    assert "aliases expanded" in mistakes("- stop", f"- [&text {'x' * 20_000}{', *text' * 1001}]")
    assert "nested over" in mistakes("- stop", "- " + "[" * 5000 + "]" * 5000)
    assert "no anchor" in mistakes("- stop", "- &self [*self]")


async def test_anchors_merges_and_disabled_steps(send):
    reply = await send("""
        - setHeader: &first {name: a, constant: off}
        - setHeader: {<<: *first, name: b}
        - to: {uri: "{{not.set}}", disabled: true}
        - choice: {when: [constant: false], otherwise: {disabled: true, steps: [removeHeader: a]}}
    """)
    assert dict(reply.headers) == {"a": "off", "b": "off"}


async def test_a_steps_options_may_be_in_kebab_case(send):
    steps = "- split: {constant: 'a,b', aggregation-strategy: joined, steps: []}"
    assert (await send(steps, beans={"joined": lambda old, new: f"{old or ''}{new}"})).body == "ab"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_files_saved_on_windows_load_like_clean_ones(encoding):
    route = "- from:\n   uri: direct:in\n   steps:\n   - setBody:\n      simple: |\n       {{a}}\n       b\n"
    for name, text in {"r.yaml": route, "application.properties": "a=Grüße \\\n  du \n"}.items():
        Path(name).write_text(text, encoding=encoding, newline="\r\n")
    async with Runtime(".") as runtime:
        assert (await runtime.send("direct:in")).body == "Grüße du\nb"


async def test_placeholders(send, monkeypatch):
    monkeypatch.setenv("SHOP_CITY", "Oslo")
    Path("application.properties").write_text(
        "shop.city=Rome\nname=base\nwhich=name\non=true\nboth={{name}}!"
    )
    Path("application-test.properties").write_text("name=test")
    text = r"{{shop.city}} {{both}} {{{{which}}}} {{!on}} {{env:UNSET:http://a:1}} [{{?unset}}] \{{x}}"
    reply = await send(f"- setBody: {{constant: '{text}'}}\n- to: log:a?level={{{{?unset}}}}", profile="test")
    assert reply.body == "Oslo test! test false http://a:1 [] {{x}}"


def test_bad_properties(mistakes):
    Path("application.properties").write_text("a={{b}}\nb={{a}}\n\ncamel.server.prot=1\ncamel.health.on=1")
    found = mistakes("- log: '{{a}}'")
    assert "application.properties:4: Unknown option 'prot'. Did you mean 'port'?" in found
    assert "application.properties:5: 'camel.health.on' is not supported" in found
    assert "in a circle" in found
    assert "no application-staging.properties" in mistakes("- stop", profile="staging")


async def test_component_defaults_and_a_password_with_an_ampersand(send, backend):
    properties = {"camel.component.http.http-method": "PUT", "key": "a&b%20"}
    await send(
        f"- to: {backend.url}/a?key={{{{key}}}}\n- to: {backend.url}/b?httpMethod=GET", properties=properties
    )
    assert [(call.method, call.query) for call in backend.calls] == [("PUT", "key=a%26b%2520"), ("GET", "")]


async def test_a_resource_is_found_beside_each_route_file():
    for name in ("string", "object"):
        Path(name).mkdir()
        Path(name, "schema.json").write_text(f'{{"type": "{name}"}}')
        Path(name, "r.camel.yaml").write_text(
            f"- from: {{uri: 'direct:{name}', steps: [to: 'json-validator:schema.json']}}"
        )
    async with Runtime(".") as runtime:
        assert (await runtime.send("direct:string", '"a"')).body == '"a"'
        assert (await runtime.send("direct:object", "{}")).body == "{}"


@pytest.mark.parametrize(
    ("step", "hint"),
    [
        *[
            (f"log: '{{{{{name}:a/b}}}}'", f"function '{name}:' is not")
            for name in ("secret", "aws", "file", "base64")
        ],
        ("onException: {exception: Exception, handled: {constant: flase}}", "'flase' is not a predicate"),
        ("onException: {exception: Exception, handled: no}", "'no' is not a predicate"),
        ("validate: {simple: '${header.a}&&${header.b}'}", "a space on each side"),
        ("log: {message: a, disabled: yes}", "true or false"),
        ("to: http://127.0.0.1/x?id=${header.id}", "Use toD"),
        ("to: http://127.0.0.1/x?userAgent=a", "'userAgent' is not supported"),
        ("to: http://127.0.0.1/x?socket-timeout=1", "'socket-timeout' is not supported"),
        ("to: http://127.0.0.1/x?bridgeEndpoint", "needs a value"),
        ("to: http://127.0.0.1/x?authPassword=a&b", "inside a value as %26"),
        ("to: file:out?delete=true", "is for reading files"),
        ("poll: file:in?fileExist=Append", "is for writing files"),
        ("poll: file:in?idempotentKey=a", "'idempotentKey' is not supported"),
        ("to: file:out?fileExist=Move&moveExisting=${file:name}/../a", "can only come before"),
        ("split: {constant: a, shareUnitOfWork: true, steps: [stop]}", "'shareUnitOfWork' is not supported"),
    ],
)
def test_what_would_be_misread_is_refused(mistakes, step, hint):
    assert hint in mistakes(f"- {step}")


def test_a_class_that_is_named_like_a_bean_gets_a_hint(mistakes):
    found = mistakes("- multicast: {aggregationStrategy: GroupedBodyAggregationStrategy, steps: []}")
    assert "write #class:GroupedBodyAggregationStrategy." in found


async def test_a_runtime_that_could_not_load_does_not_start_empty():
    runtime = Runtime("missing.yaml", store="memory:")
    with pytest.raises(ConfigError, match="no file"):
        runtime.load()
    with pytest.raises(ConfigError, match="no file"):
        await runtime.__aenter__()
