import dataclasses
import enum
import json
from typing import Annotated

import msgspec
import pydantic
import pytest

from cameleer_llm import ConfigError, Model, ModelError
from cameleer_llm.testing import Answer
from tests.models.common import APIS, CITY, WEATHER, ask


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


@dataclasses.dataclass
class Line:
    title: str
    default: Annotated[int, msgspec.Meta(ge=1)]


class Order(msgspec.Struct):
    size: Size
    lines: list[Line]
    note: str | None = None


class Person(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=2)
    size: Size = pydantic.Field(Size.SMALL, description="Of shirt")


class Tree(msgspec.Struct):
    children: "list[Tree]"


ORDER = '{"size": "large", "lines": [{"title": "Tea", "default": 2}], "note": null}'
CASES = [
    (Order, ORDER, Order(Size.LARGE, [Line("Tea", 2)])),
    (Person, '{"name": "Al"}', Person(name="Al")),
    (list[Person], '{"response": [{"name": "Al"}]}', [Person(name="Al")]),
    (dict[str, int], '```json\n{"a": 1}\n```', {"a": 1}),
    (Tree, '{"children": [{"children": []}]}', Tree([Tree([])])),
    (CITY, '{"city": "Oslo"}', {"city": "Oslo"}),
]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("streamed", [False, True])
async def test_every_format_takes_every_kind_of_schema(sim, api, streamed):
    for wanted, text, value in CASES:
        sim.script(text)
        assert (await ask(Model(sim.endpoint(api)), streamed=streamed, output=wanted)).output == value
        assert b"object" in sim.requests[-1].raw


async def test_openai_is_strict_unless_that_would_change_the_schema(sim):
    optional = {"type": "object", "properties": {"city": {"type": "string"}}}
    sim.script(ORDER, "{}", "{}")
    for wanted in (Order, dict[str, int], optional):
        await Model(sim.endpoint("openai-chat")).complete("Hi", output=wanted)
    formats = [request.body["response_format"]["json_schema"] for request in sim.requests]
    assert [each["strict"] for each in formats] == [True, False, False]
    assert formats[0]["schema"]["$defs"]["Line"]["required"] == ["title", "default"]


async def test_a_limit_that_claude_refuses_moves_to_the_description_and_is_still_checked(sim):
    sim.script(ORDER.replace("2", "0"))
    with pytest.raises(ModelError, match=r"does not fit Order.*>= 1") as failure:
        await Model(sim.endpoint("anthropic")).complete("Hi", output=Order)
    assert (failure.value.kind, json.loads(failure.value.body)["size"]) == ("invalid_output", "large")
    line = sim.requests[0].body["output_config"]["format"]["schema"]["$defs"]["Line"]
    assert line["properties"]["default"] == {"type": "integer", "description": '{"minimum":1}'}


async def test_a_vendor_without_schemas_is_asked_in_the_prompt(sim):
    sim.script(ORDER)
    reply = await Model(sim.endpoint("openai-chat", "deepseek-chat", provider="deepseek")).complete(
        "Hi", output=Order
    )
    body = sim.requests[0].body
    assert body["response_format"] == {"type": "json_object"} and '"lines"' in body["messages"][0]["content"]
    assert reply.output.size is Size.LARGE


async def test_an_unfit_answer_is_not_cached_and_a_hit_is_typed(sim):
    sim.script("Sorry", Answer('{"size', finish="length"), ORDER)
    model = Model(sim.endpoint("openai-chat"), response_cache="exact")
    for complaint in ("does not fit Order", "ended with 'length'"):
        with pytest.raises(ModelError, match=complaint):
            await model.complete("Hi", output=Order)
    paid, free = [await model.complete("Hi", output=Order) for _ in range(2)]
    assert (free.source, free.output) == ("cache", paid.output)


async def test_a_turn_of_tool_calls_has_no_output_yet(sim):
    sim.script(Answer(tool_calls=[("weather", {"city": "Oslo"})]))
    assert (
        await Model(sim.endpoint("openai-chat")).complete("Hi", tools=[WEATHER], output=Order)
    ).output is None


@pytest.mark.parametrize("wanted", [{"type": "nonsense"}, {"$ref": "http://127.0.0.1:1/x"}, object])
async def test_an_impossible_output_is_refused(sim, wanted):
    with pytest.raises(ConfigError):
        await Model(sim.endpoint("openai-chat")).complete("Hi", output=wanted)
