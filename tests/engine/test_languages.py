import csv
import json
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from cameleer_llm import ConfigError, Runtime
from cameleer_llm.engine import Exchange
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.languages.simple import Simple
from cameleer_llm.engine.values import from_json, to_text

ORDER = {"id": "A-1", "paid": True, "note": None, "a b": 1, "lines": [{"qty": 2}, {"qty": 5}], "total": 9.5}
HEADERS = {"n": 7, "text": "Hello World", "digits": "007", "a.b": "dotted", "list": [3, 1, 3], "blank": " "}
HEADERS |= {"CamelFileName": "in/report.tar.gz", "when": "2024-03-05T14:07:09+00:00", "json": '{"x": [1]}'}


@pytest.fixture
def simple():
    return Simple(Runtime(properties={"shop": "Corner"}).engine)


@pytest.fixture
def exchange():
    exchange = Exchange(ORDER, HEADERS)
    exchange.properties["only"] = "property"
    exchange.variables["v"] = {"k": "value"}
    return exchange


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${header.n}", 7),
        ("n=${header.N} ${body[paid]} [${body[note]}] ${body[lines]}", "n=7 true [] [{qty=2}, {qty=5}]"),
        ("$simple{in.header.n}${headers[n]}${header.a.b}${header.only}", "77dottedproperty"),
        (r"a\tb\n\}", "a\tb\n}"),
        ("${body['a b']}${body[lines][last][qty]}${body.lines[last-1].qty}", "152"),
        ("${body[lines].size()} ${body.size} ${headers.size()}", "2 6 9"),
        ("${body[note]?.length()}", None),
        ("${header.missing.length()}", None),
        ("${variable.v[k].toUpperCase().substring(1, 3)}", "AL"),
        (r"${header.text.replaceAll('(l+)o{1}', '<$1>').split(' ')[0]}", "He<ll>"),
        ("${body[lines][${header.list[1]}][qty]}", 5),
        ("${headerAs(digits, Integer)}", 7),
        ("${properties:shop}${properties:none:!}", "Corner!"),
        ("${header.n > 5 ? 'big' : 'small'}", "big"),
        ("${header.n > 9 || body[paid] == false ? 1 : ${header.text}}", "Hello World"),
        ("${header.blank} ?: 'none'", "none"),
        ("Dear ${header.missing} ?: ${header.text}!", "Dear Hello World!"),
        ("${header.n}++", 8),
        ("${header.text} ~> ${substringAfter(' ')} ~> ${concat($param, '!')}", "World!"),
        ("${header.missing} ?~> ${length()}", None),
        (
            "$init{\n $n := ${header.n};\n $up ~:= ${trim()} ~> ${uppercase()};\n}init$$n ${up(' a ')}",
            "7 A",
        ),
        ("${substring(1, 2, ${header.text})}", "ello Wor"),
        ("${header.text} ~> ${replace(o, &quot;)}", 'Hell" W"rld'),
        ("${substringBetween(${header.text}, 'H', ' ')}", "ello"),
        ("${sum(${header.list}, 3)} ${max(1,2.5)} ${abs(-2)} ${average(1,2)}", "10 2.5 2 1.5"),
        ("${sort(${distinct(${header.list})})}", [1, 3]),
        ("${filter(${header.list}, ${body} > 1)}", [3, 3]),
        ("${forEach(${body[lines]}, ${body[qty]})} ~> ${join('&', 'q=')}", "q=2&q=5"),
        ("${iif(${header.n} == 7, yes, no)}${not(${body[paid]})}", "yesfalse"),
        ("${range(3)}${list(a,1)}${map(k,v)}${pad(x,-3,0)}", "[1, 2][a, 1]{k=v}00x"),
        ("${base64Encode(hi)} ${hash(hi, MD5)}", "aGk= 49f68a5c8493ec2c0bf489821c21fc3b"),
        ("${safeQuote('a\"b')} ${toJson(${header.list})}", '"a\\"b" [3,1,3]'),
        ("${jsonpath($.lines[1].qty)}${jq(.lines | length)}${jsonpath(header:json,$.x[0])}", "521"),
        ("${file:name.ext} ${file:onlyname.noext} ${file:name.noext.single}", "tar.gz report in/report.tar"),
        ("${date-with-timezone:header.when+1h:UTC:yyyy-MM-dd'T'HH:mm:ssXXX EEE}", "2024-03-05T15:07:09Z Tue"),
        ("${random(3,4)}", 3),
        ("${concat(a,b,',')} ~> ${split()} ~> ${sort(true)}", ["b", "a"]),
        ("${headers.size} ${mandatoryBodyAs(Map)[id]}", "9 A-1"),
        ("${bodyType} ${list('a\nb')} ~> ${bodyOneLine}", "Map [ab]"),
    ],
)
def test_expression(simple, exchange, text, expected):
    assert simple.expression(text)(exchange) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${header.digits} == 7", True),
        ("${header.digits} == '7'", True),
        ("${header.digits} equals '7'", False),
        ("${body[total]} > '10'", False),
        ("'129.9' < '1000'", True),
        ("${body[paid]} == 'true'", True),
        ("${body[note]} == null && ${header.n} != null", True),
        ("${header.missing} < 1", False),
        ("${header.text} =~ 'hello world'", True),
        ("${header.text} contains 'o && W'", False),
        ("${header.text} ~~ 'WORLD' && ${header.list} contains '1'", True),
        ("${header.text} !startsWith 'W' && ${header.text} ends with 'd'", True),
        ("${header.n} in '5, 7' && ${header.n} not in ${header.list}", True),
        ("${header.n} range '1..7'", True),
        ("${header.text} regex 'Hello'", False),
        ("${header.n} is 'java.lang.Integer'", True),
        ("true || false && false", False),
        ("!${body[paid]}", False),
        ("${header.missing}", False),
    ],
)
def test_predicate(simple, exchange, text, expected):
    assert simple.predicate(text)(exchange) is expected


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("${heder.n}", "Did you mean 'header'"),
        ("${body.toUppercase()}", "Did you mean 'toUpperCase'"),
        ("${body.substring()}", "does not take 0"),
        ("${pad()}", "takes these arguments"),
        ("${body", "never closed"),
        ("${body} contians 'a'", "Did you mean 'contains'"),
        ("${body}=='a'", "a space on each side"),
        ("body == 'a'", "Did you mean ${body}"),
        ("(${body} == 1) && true", "no parentheses"),
        ("${body} regex '('", "right side of 'regex'"),
        ("${bean:thing}", "not supported"),
        ("${trim(" * 40 + ")}" * 40, "nested over 32"),
    ],
)
def test_mistake(simple, text, hint):
    with pytest.raises(ConfigError) as caught:
        simple.predicate(text)
    assert hint in str(caught.value)


@pytest.mark.parametrize("path", ["__class__", "secret", "getSecret()", "upper", "class.__init__.x"])
def test_python_attributes_are_out_of_reach(simple, path):
    class Account:
        secret = "hidden"

    for body in (Account(), "text"):
        with pytest.raises(RouteError):
            simple.expression(f"${{body.{path}}}")(Exchange(body))


def test_text_that_is_not_a_number_does_not_slip_under_a_limit(simple):
    with pytest.raises(RouteError, match="'1,299' is not a number"):
        simple.predicate("${body} > 200")(Exchange("1,299"))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, None),
        (1.5, 1.5),
        ("12", 12),
        ({"a": [1]}, {"a": [1]}),
        (b"[1]", [1]),
        ('1, "x": 2', '1, "x": 2'),
    ],
)
def test_a_bare_value_in_a_json_template_is_one_json_value(simple, value, expected):
    assert json.loads(simple.expression('{"v": ${body}}')(Exchange(value))) == {"v": expected}


@pytest.mark.parametrize(
    ("language", "body", "expected"),
    [
        ("constant: 400", None, "400"),
        ("constant: {expression: 400, resultType: int}", None, 400),
        ("expression: {simple: {expression: '  ${body} '}}", 1, 1),
        ("simple: {expression: ' a ', trim: false}", None, " a "),
        ('simple: "${body}\\n"', "a", "a\n"),
        ("simple: {expression: '${body} > 1', resultType: boolean}", 2, True),
        ("header: N", None, 7),
        ("jsonpath: $.lines[*].qty", json.dumps(ORDER), [2, 5]),
        ("jsonpath: $.lines[*].qty.sum()", ORDER, 7),
        ("jsonpath: '$.lines[?(@.qty < ${header.n} && @.qty > 2)]'", ORDER, [{"qty": 5}]),
        ("jsonpath: '$[?(@.paid == true)].id'", ORDER, ["A-1"]),
        ("jsonpath: {expression: '$..qty', writeAsString: true}", ORDER, [2, 5]),
        ("jsonpath: {expression: $.nope, suppressExceptions: true}", ORDER, None),
        ("jsonpath: {expression: $.x, source: 'header:json', unpackArray: true}", None, 1),
        ("jsonpath: '$.lines[?(@.qty > 2.1)].qty'", ORDER, [5]),
        ("jsonpath: '$.${body[which]}'", {"which": "a", "a": 1}, 1),
        ("jsonpath: $.lines.qty > 2", ORDER, [{"qty": 5}]),
        ("jsonpath: total > 100", ORDER, []),
        ("jq: '.id # a comment'", '{"id": 12345678901234567891}', 12345678901234567891),
        ("jq: '.lines[].qty'", ORDER, [2, 5]),
        ("jq: '{n: header(\"N\"), id}'", ORDER, {"n": 7, "id": "A-1"}),
        (r'tokenize: "\n"', b"\xef\xbb\xbfa\r\nb\r\n", ["a", "b"]),
        ("tokenize: {token: ';', group: 2, skipFirst: true}", "h;a;b;c", ["a;b", "c"]),
        (r"tokenize: {token: '\s+', regex: true}", "a  b", ["a", "b"]),
        ("tokenize: {token: '<', endToken: '>'}", "x<a>y<b>", ["a", "b"]),
    ],
)
async def test_language(send, language, body, expected):
    assert (await send(f"- setBody:\n    {language}", body, HEADERS)).body == expected


async def test_a_missing_jsonpath_fails_an_expression_but_not_a_predicate(send):
    assert (await send("- filter: {jsonpath: $.nope, steps: [setBody: {constant: x}]}", "{}")).body == "{}"
    with pytest.raises(RouteError, match="No results for path"):
        await send("- setBody: {jsonpath: $.nope}", "{}")


async def test_message_data_is_never_source(send):
    Path("greeting.txt").write_text("Hi ${body}\n")
    data = "${env.HOME} {{shop}} resource:file:greeting.txt"
    reply = await send("- setBody: {simple: 'resource:file:greeting.txt'}", data, properties={"shop": "x"})
    assert reply.body == f"Hi {data}"


BOOKS = {"books": [{"t": "a", "p": 5, "tags": ["x"]}, {"t": "b size 1", "p": 20, "tags": []}]}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("$.books[?(@.t nin ['a'])].p", [20]),
        ("$.books[?(@.tags size 1)].p", [5]),
        ("$.books[?(@.tags empty true)].p", [20]),
        ("$.books[?(@['tags'] empty false)].p", [5]),
        ("$.books[?(@.tags.length() > 0)].p", [5]),
        ("$.books[?(@.t == 'b size 1')].p", [20]),
        ("$.books[0]['t','p']", {"t": "a", "p": 5}),
        ("$.books[*]['p','none']", [{"p": 5}, {"p": 20}]),
        ("$.books[?(@.p > ${header.word})].p", []),
        ("$.books[?(@.t == ${header.word})].p", [5]),
    ],
)
async def test_jayways_dialect(send, path, expected):
    assert (await send(f'- setBody: {{jsonpath: "{path}"}}', BOOKS, {"word": "a"})).body == expected


@pytest.mark.parametrize(
    ("steps", "body", "expected"),
    [
        ("setBody: {jq: .}", '{"a": [1, null]}', '{"a":[1,null]}'),
        ("setBody: {jq: .}, setBody: {simple: '${body[a]}'}", '{"a": {"b": 1}}', '{"b":1}'),
        ("convertBodyTo: JsonNode", '{"a": 1}', '{"a":1}'),
        ("unmarshal: {json: {unmarshalType: JsonNode}}", '["a"]', '["a"]'),
        ("setBody: {jq: 'header(\"off\")'}", "{}", "false"),
        ("convertBodyTo: BigDecimal", "19.90", "19.90"),
        ("convertBodyTo: BigDecimal, marshal: {json: {}}", "12345678901234567.89", "12345678901234567.89"),
        ("convertBodyTo: BigDecimal, setBody: {simple: '${body > 9}'}", "19.90", "true"),
        ("convertBodyTo: BigDecimal, convertBodyTo: Long", "12345678901234567.89", "12345678901234567"),
        ("setBody: {simple: '${env:NO_SUCH_VARIABLE:a:b}'}", None, "a:b"),
        ("filter: {simple: '${body}', steps: [setBody: {constant: x}]}", b"false", "false"),
        ("setBody: {tokenize: '${header.d}'}", "a;b", "[a, b]"),
        (r"setBody: {tokenize: {token: '[;|]', regex: true, group: 2}}", "a;b;c|d", "[a;b, c|d]"),
        ("choice: {when: [{disabled: true, constant: true, steps: [stop]}]}", "a", "a"),
    ],
)
async def test_result_as_text(send, steps, body, expected):
    route = f"- from: {{uri: 'direct:in', steps: [{steps}, convertBodyTo: String]}}"
    assert (await send(route, body, {"off": False, "d": ";"})).body == expected


async def test_a_jq_result_can_be_validated(send):
    Path("s.json").write_text('{"properties": {"a": {"items": {"type": "string"}}}}')
    with pytest.raises(RouteError, match=r"\$\.a\.0: 1 is not"):
        await send("- setBody: {jq: .}\n- to: json-validator:file:s.json", '{"a": [1]}')


def test_the_date_at_which_the_exchange_was_made(simple, exchange):
    exchange.created = 86400
    date = simple.expression("${date-with-timezone:exchangeCreated:UTC:yyyy-MM-dd}")
    assert date(exchange.branch()) == "1970-01-02"


async def test_a_resource_has_its_placeholders_filled_in(send):
    Path("t.txt").write_text("{{g}} ${body}")
    assert (
        await send("- setBody: {simple: 'resource:file:t.txt'}", "Ada", properties={"g": "Hi"})
    ).body == "Hi Ada"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" ~> ".join(["${header.text}", *["${trim()}"] * 1100]), "Hello World"),
        (" ?: ".join([*["${header.missing}"] * 1100, "'last'"]), "last"),
        ("${" + "".join(f"header.n > {n} ? {n} : " for n in range(1100, 0, -1)) + "0}", 6),
        ("${" + "!" * 1101 + "header.n}", False),
    ],
    ids=["chain", "elvis", "ternary", "not"],
)
def test_a_long_run_of_operators_is_not_nesting(simple, exchange, text, expected):
    assert simple.expression(text)(exchange) == expected


def test_two_negations_cancel_out(simple, exchange):
    assert simple.predicate("!!${header.n}")(exchange) is True


def test_a_chain_stays_in_its_exchange(simple, exchange):
    assert simple.expression("${header.n} ~> ${exchangeId}")(exchange) == exchange.id


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${header.big > 100000000000000000.01}", "true"),
        ("${header.big == '100000000000000000.01'}", "false"),
        ("${header.big range '1..100000000000000000.01'}", "false"),
        ("${header.tenth == 0.1} ${header.tenth >= header.float}", "true true"),
        ("${sum(${header.tenth}, 0.2)} ${max(${header.big}, 1)}", "0.30 100000000000000000.02"),
        ("${header.big}++ ${floor(${header.tenth})}", "100000000000000001.02 0"),
        ("${sort(${list(${header.big}, '100000000000000000.01')})[0]}", "100000000000000000.01"),
    ],
)
def test_a_big_decimal_keeps_its_digits(simple, text, expected):
    headers = {"big": Decimal("100000000000000000.02"), "tenth": Decimal("0.10"), "float": 0.1}
    assert to_text(simple.expression(text)(Exchange(None, headers))) == expected


def test_a_day_later_is_24_hours_later_also_when_the_clocks_change(simple):
    noon = datetime(2024, 3, 30, 12, tzinfo=ZoneInfo("Europe/Paris"))
    date = simple.expression("${date-with-timezone:body+24h:Europe/Paris:H 'o''clock' ''yy}")
    assert date(Exchange(noon)) == "13 o'clock '24"


def test_json_stays_json_with_a_byte_order_mark_or_no_members(simple):
    assert simple.expression('{"a": ${body}}')(Exchange("\ufeff[1]")) == '{"a": [1]}'
    with pytest.raises(RouteError, match="members"):
        simple.expression('{"a": 1, ${body}}')(Exchange(""))


@pytest.mark.parametrize(
    ("opening", "innermost", "closing"), [("[", "[]", "]"), ('{"a":', '{"b":"[{"}', "}")]
)
def test_the_bound_on_json_nesting_is_exact(opening, innermost, closing):
    assert from_json(opening * 127 + innermost + closing * 127)
    with pytest.raises(RouteError, match="nested over 128"):
        from_json(opening * 128 + innermost + closing * 128)


async def test_a_csv_value_may_be_long(send):
    assert (await send("- unmarshal: {csv: {}}", "a," + "x" * 200_000)).body == [["a", "x" * 200_000]]
    assert csv.field_size_limit() == 128 * 2**10  # The host program's is left alone.


async def test_brackets_that_are_never_closed_are_read_once(send):
    text = "[a, " * 30_000 + "or "  # Minutes, if the search for JSON starts again at each.
    reply = await send(f"""- setBody: {{simple: '{text}["${{body}}"]'}}""", 'x"')
    assert reply.body == text + r'["x\""]'
