"""Seeded property tests. `python -m tests.engine.fuzz` runs the same parsers for much longer."""

import json
from pathlib import Path
from urllib.parse import quote, unquote

from hypothesis import given, settings
from hypothesis import strategies as st

from cameleer_llm.core.uri import parse_uri
from cameleer_llm.engine import Exchange
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.steps.dynamic import UriTemplate
from tests.engine.fuzz import PARSERS, check, parser

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
data = st.lists(st.sampled_from([*"\"'\\/?&=#%,.{}$ \n", "..", "${body}", "RAW("]) | st.text(max_size=2)).map(
    "".join
)


@seeded
@given(st.data())
def test_any_text_parses_or_is_a_config_error(draw):
    for tokens, parse in PARSERS.values():
        assert check(parse, "".join(draw.draw(st.lists(st.sampled_from(tokens))))) in ("parsed", "refused")


@seeded
@given(st.dictionaries(st.text("abAB.", max_size=5).map("o".__add__), data, max_size=4))
def test_encoded_options_come_back_as_they_were(options):
    query = "&".join(f"{name}={quote(value, safe='')}" for name, value in options.items())
    assert parse_uri(f"x:path?{query}") == ("x", "path", options)


@seeded
@given(data)
def test_data_stays_inside_a_json_string(value):
    template = parser().expression('{"a": "<${body}>", "b": ["${body}"]}')
    assert json.loads(template(Exchange(value))) == {"a": f"<{value}>", "b": [value]}


@seeded
@given(data)
def test_data_stays_inside_a_jsonpath_string(value):
    rows = [{"k": value}, {"k": value + "!"}]
    for path in ("$[?(@.k == '${body}')]", '$[?(@.k == "${body}")]'):
        assert parser().braces.jsonpath(path)(rows, Exchange(value)) == rows[:1]


@seeded
@given(data)
def test_data_stays_one_segment_and_one_option_of_a_uri(value):
    parts = parser().parts("http://host/a/${body}/b?q=${body}&httpMethod=GET")
    try:
        (target,) = UriTemplate(parts, Path(), delimiter=",", allow_options=False)(Exchange(value))
    except RouteError:
        assert "." in value
        return
    assert [unquote(segment) for segment in target.uri.path.split("/")] == ["host", "a", value, "b"]
    assert target.uri.options == {"q": value, "httpMethod": "GET"}


@seeded
@given(st.integers(), st.integers())
def test_numbers_compare_as_numbers_even_as_text(a, b):
    exchange = Exchange(str(a), {"b": b})
    assert parser().predicate("${body} < ${header.b}")(exchange) == (a < b)
    assert parser().predicate(f"${{body}} == {b}")(exchange) == (a == b)
