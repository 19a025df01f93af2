"""Each case is a good request with one thing wrong, and the complaint that it draws."""

import json

import pytest

from cameleer_llm.testing import Answer

OBJECT = {"type": "object"}
CLOSED = OBJECT | {"additionalProperties": False}


def user(content="Hi"):
    return {"role": "user", "content": content}


def assistant(content="Hello", **fields):
    return {"role": "assistant", "content": content, **fields}


def messages(*turns, **fields):
    return {"messages": list(turns), **fields}


def closed(**properties):
    return CLOSED | {"properties": properties, "required": list(properties)}


@pytest.fixture
def complaint(sim, post):
    def complaint(path, good, change, headers=None):
        assert post(path, good)[0] == 200
        body = {name: value for name, value in (good | change).items() if value is not None}
        status, reply = post(path, body, headers)
        assert status == 200 or json.dumps(sim.requests[-1].rejected).encode() in reply
        return f"{status} {sim.requests[-1].rejected}"

    return complaint


def cases(*pairs):
    return pytest.mark.parametrize(("expected", "change"), pairs, ids=[expected for expected, _ in pairs])


CHAT = {"model": "sim-model", "messages": [user()]}


def chat_calls(*ids, name="f", arguments="{}"):
    function = {"name": name, "arguments": arguments}
    return assistant(None, tool_calls=[{"id": id, "type": "function", "function": function} for id in ids])


def chat_result(id, content="ok"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def chat_tool(name="f", **fields):
    return {"tools": [{"type": "function", "function": {"name": name, **fields}}]}


def strict(schema):
    return chat_tool(strict=True, parameters=schema)


@cases(
    ("'model'", {"model": None}),
    ("'messages'", {"messages": None}),
    ("'messages': empty", messages()),
    ("Missing required field 'role'", messages({"content": "Hi"})),
    ("wrong type", messages("Hi")),
    ("not a role", messages({"role": "model", "content": "Hi"})),
    ("Unknown parameter: 'top_k'", {"top_k": 1}),
    ("only allowed when 'stream'", {"stream_options": {"include_usage": True}}),
    ("temperature: range", {"temperature": 3}),
    ("'temperature' is not supported", {"model": "gpt-5.6", "temperature": 0}),
    ("'n' is not supported", {"model": "gpt-6-luna", "n": 1}),
    ("Use 'max_completion_tokens'", {"model": "gpt-5.6", "max_tokens": 9}),
    ("Use /v1/responses", {"model": "gpt-6-astra", **chat_tool()}),
    ("'tools': empty", {"tools": []}),
    ("when 'tools' are specified", {"tool_choice": "auto"}),
    ("tools[0].function.name", chat_tool("a.b")),
    ("must be a JSON Schema of", strict({"type": "string"})),
    ("'additionalProperties' is required", strict(closed(a=OBJECT))),
    ("including every key", strict(CLOSED | {"properties": {"a": {}}})),
    ("'oneOf'", strict(closed(a={"oneOf": []}))),
    ("missing items", strict(closed(a={"type": "array"}))),
    ("$ref cannot", strict(closed(a={"$ref": "#", "description": "It"}))),
    ("json_schema.name", {"response_format": {"type": "json_schema", "json_schema": {"schema": CLOSED}}}),
    ("content': it is missing", messages(user(), assistant(None), user())),
    ("tool_calls': empty", messages(user(), assistant(tool_calls=[]), user())),
    ("must be followed by tool", messages(user(), chat_calls("a", "b"), chat_result("a"))),
    ("responding to each", messages(user(), chat_calls("a"), user(), chat_result("a"))),
    ("response to a preceding", messages(user(), chat_result("a"))),
    ("Duplicate", messages(user(), chat_calls("a", "a"), chat_result("a"), chat_result("a"))),
    ("too long", messages(user(), chat_calls("a" * 41), chat_result("a" * 41))),
    ("tool_calls.function.name", messages(user(), chat_calls("a", name="a b"), chat_result("a"))),
    ("must be a string", messages(user(), chat_calls("a", arguments={}), chat_result("a"))),
    ("Content blocks", messages(user(), chat_calls("a"), chat_result("a", [{"type": "image_url"}]))),
    ("422 seed", {"model": "mistral-small-latest", "seed": 1}),
    ("Tool call id", messages(user(), chat_calls("a"), chat_result("a"), model="mistral-small-latest")),
    ("200", {"model": "another-vendors-model", "top_k": 1}),
)
def test_chat(complaint, expected, change):
    assert expected in complaint("/v1/chat/completions", CHAT, change)


@pytest.mark.parametrize("path", ["chat/completions", "responses?api-version=1"])
def test_azure_paths_that_do_not_exist(sim, post, path):
    assert post(f"/openai/deployments/mine/{path}", CHAT)[0] == 404
    assert sim.requests[0].api == "azure"


def test_a_body_that_is_not_an_object(sim, post):
    assert post("/v1/chat/completions", [])[0] == 400
    assert "not a JSON object" in sim.requests[0].rejected


CALL = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "ok"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}


@cases(
    ("'input'", {"input": None}),
    ("Unknown parameter: 'max_tokens'", {"max_tokens": 99}),
    ("max_output_tokens: range", {"max_output_tokens": 15}),
    ("'tools[0].name'", chat_tool()),
    (
        "Invalid schema",
        {"text": {"format": {"type": "json_schema", "name": "a", "strict": True, "schema": OBJECT}}},
    ),
    ("input[0].tool_calls", {"input": [chat_calls("a")]}),
    ("input[0].role", {"input": [{"role": "tool", "content": "ok"}]}),
    ("Invalid value: 'input_text'", {"input": [assistant([{"type": "input_text", "text": "Hi"}])]}),
    ("No tool output", {"input": [CALL]}),
    ("No tool call", {"input": [OUTPUT, CALL]}),
    ("Duplicate", {"input": [CALL, OUTPUT, CALL, OUTPUT]}),
    ("call_id", {"input": [CALL | {"call_id": "a" * 65}, OUTPUT | {"call_id": "a" * 65}]}),
    ("input[0].name", {"input": [CALL | {"name": "a.b"}, OUTPUT]}),
    ("must be a string", {"input": [CALL | {"arguments": {}}, OUTPUT]}),
    ("begin with 'fc'", {"input": [CALL | {"id": "call_a"}, OUTPUT]}),
    ("404 Item with id 'rs_1'", {"input": [REASONING, assistant()], "store": False}),
    ("could not be verified", {"input": [REASONING | {"encrypted_content": "forged"}, assistant()]}),
    ("'summary'", {"input": [{"type": "reasoning", "id": "rs_1"}, assistant()]}),
    ("following item", {"input": [REASONING, user()]}),
)
def test_responses(complaint, expected, change):
    assert expected in complaint("/v1/responses", {"model": "sim-model", "input": "Hi"}, change)


CLAUDE = {"model": "sim-model", "max_tokens": 2000, "messages": [user()]}
TOOL = {"name": "f", "input_schema": OBJECT}
THINKING = {"type": "enabled", "budget_tokens": 1024}
FORCED = {"tools": [TOOL], "tool_choice": {"type": "any"}}


def text(text="Hi", **fields):
    return {"type": "text", "text": text, **fields}


def marked(ttl="5m"):
    return text(cache_control={"type": "ephemeral", "ttl": ttl})


def use(id="a", **fields):
    return {"type": "tool_use", "id": id, "name": "f", "input": {}, **fields}


def result(id="a"):
    return {"type": "tool_result", "tool_use_id": id, "content": "ok"}


def exchange(said, answered):
    return messages(user(), assistant(said), user(answered))


def output_schema(schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


@cases(
    ("max_tokens: Field required", {"max_tokens": None}),
    ("seed: Extra", {"seed": 1}),
    ("context_management: Extra", {"context_management": {}}),
    ("at least one message", messages()),
    ("Unexpected role", messages({"role": "system", "content": "Hi"}, user())),
    ("name: Extra", messages(user() | {"name": "Ann"})),
    ("non-empty content", messages(user([]))),
    ("messages.0.content.0: text blocks", messages(user(" "))),
    ("messages.0.content.1: text blocks", messages(user([text(), text("")]))),
    ("system.0: text blocks", {"system": [text("")]}),
    ("'image_url'", messages(user([{"type": "image_url"}]))),
    ("annotations: Extra", messages(user([text(annotations=[])]))),
    ("without `tool_result`", exchange([use("a"), use("b")], [result("a")])),
    ("immediately after", exchange([use()], [text(), result()])),
    ("unexpected `tool_use_id`", messages(user([result()]))),
    ("single result", exchange([use()], [result(), result()])),
    ("ids must be unique", exchange([use(), use()], [result()])),
    ("tool_use.id", exchange([use("f:0")], [result("f:0")])),
    ("dictionary", exchange([use(input="{}")], [result()])),
    ("Invalid `signature`", exchange([{"type": "thinking", "thinking": "", "signature": "forged"}], "Go")),
    ("Invalid `data`", exchange([{"type": "redacted_thinking", "data": "forged"}], "Go")),
    ("maximum of 4", messages(user([marked()] * 3), system=[marked()], cache_control={"type": "ephemeral"})),
    ("must not come after", messages(user([marked("1h")]), system=[marked()])),
    ("names must be unique", {"tools": [TOOL, TOOL]}),
    ("custom.name", {"tools": [TOOL | {"name": "a.b"}]}),
    ("should be 'object'", {"tools": [TOOL | {"input_schema": {}}]}),
    ("tag 'function'", chat_tool()),
    ("Too many strict", {"tools": [TOOL | {"name": f"f{n}", "strict": True} for n in range(21)]}),
    ("additionalProperties", {"tools": [TOOL | {"strict": True}]}),
    ("'minimum'", output_schema(closed(a={"type": "integer", "minimum": 0}))),
    ("'minItems'", output_schema(closed(a={"type": "array", "minItems": 2}))),
    ("Circular", output_schema(CLOSED | {"$defs": {"A": closed(a={"$ref": "#/$defs/A"})}})),
    ("unknown type 'required'", {"tool_choice": {"type": "required"}}),
    ("only be specified with tools", {"tool_choice": {"type": "any"}}),
    ("temperature: range", {"temperature": 1.5}),
    ("max_tokens: range", {"model": "claude-haiku-4-5-20251001", "max_tokens": 64_001}),
    ("cannot both", {"model": "claude-haiku-4-5", "temperature": 0, "top_p": 1}),
    ("deprecated", {"model": "claude-opus-4-7", "temperature": 0}),
    ("prefill", messages(user(), assistant(), model="claude-sonnet-4-6")),
    ("forced tool use", {"model": "claude-sonnet-5-5", **FORCED}),
    ("forces tool use", {"thinking": THINKING, **FORCED}),
    ("at least 1024", {"thinking": THINKING | {"budget_tokens": 1}}),
    ("must be greater than", {"thinking": THINKING, "max_tokens": 1024}),
    ("only be set to 1", {"thinking": THINKING, "temperature": 0}),
    ("enabled is not", {"model": "claude-opus-4-8", "thinking": THINKING}),
    ("adaptive is not", {"model": "claude-haiku-4-5", "thinking": {"type": "adaptive"}}),
    ("disabled is not", {"model": "claude-fable-5", "thinking": {"type": "disabled"}}),
)
def test_anthropic(complaint, expected, change):
    assert expected in complaint("/v1/messages", CLAUDE, change)


def test_anthropic_versions(complaint):
    assert "header is required" in complaint("/v1/messages", CLAUDE, {}, {})
    assert "top_k: Extra" in complaint(
        "/v1/messages", CLAUDE, {"top_k": 1}, {"anthropic-version": "2026-10-21"}
    )


def test_thinking_is_bound_to_its_text_and_on_new_models_to_its_prefix(sim, post, complaint):
    sim.script(Answer("Hello", reasoning="Hmm."))
    first = CLAUDE | {"model": "claude-opus-5-5"}
    thought, said = json.loads(post("/v1/messages", first)[1])["content"]
    second = first | exchange([thought, said], "Go")
    edited = exchange([thought | {"thinking": "Aha."}, said], "Go")
    assert "Invalid `signature`" in complaint("/v1/messages", second, edited)
    moved = {"system": "Be brief."}
    assert "different conversation" in complaint("/v1/messages", second, moved)
    moved["thinking"] = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    beta = {"anthropic-version": "2023-06-01", "anthropic-beta": "thinking-binding-controls-2026-08-01"}
    assert post("/v1/messages", second | moved, beta)[0] == 200


SAID = {"text": "Hi"}
FUNCTION_CALL = {"functionCall": {"name": "f", "args": {}}}
SKIPPED = FUNCTION_CALL | {"thoughtSignature": "skip_thought_signature_validator"}


def response(value=OBJECT, name="f"):
    return {"functionResponse": {"name": name, "response": value}}


def contents(*turns):
    return {"contents": [{"role": ("user", "model")[n % 2], "parts": parts} for n, parts in enumerate(turns)]}


def declared(*functions):
    return {"tools": [{"functionDeclarations": functions}]}


def config(**fields):
    return {"generationConfig": fields}


@cases(
    ("contents is not specified", contents()),
    ('"messages"', messages(user())),
    ('"maxTokens"', config(maxTokens=1)),
    ('"type"', contents([text()])),
    ("valid role", {"contents": [{"role": "assistant", "parts": [SAID]}]}),
    ("must not be empty", contents([])),
    ("one initialized field", contents([{}])),
    ("Penalty", config(presencePenalty=1)),
    ("temperature: range", config(temperature=3)),
    ("mime type", config(responseJsonSchema=OBJECT)),
    ("only one of", config(thinkingConfig={"thinkingLevel": "LOW", "thinkingBudget": 1})),
    ("function name", declared({"name": "1st"})),
    ("Duplicate function", declared({"name": "f"}, {"name": "f"})),
    ('"additionalProperties"', declared({"name": "f", "parameters": CLOSED})),
    ("not repeating", declared({"name": "f", "parameters": {"type": ["object", "null"]}})),
    ("without function_declarations", {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}}),
    ("must follow a user turn", {"contents": [{"role": "model", "parts": [SKIPPED]}]}),
    ("response parts match", contents([SAID], [SKIPPED, FUNCTION_CALL], [response()])),
    ("function call turn", contents([response()])),
    ("args: must be", contents([SAID], [{"functionCall": {"name": "f", "args": "{}"}}], [response()])),
    ("Name cannot be empty", contents([SAID], [SKIPPED], [response(name="")])),
    ("not an object", contents([SAID], [SKIPPED], [response("ok")])),
    ("$ref", contents([SAID], [SKIPPED], [response({"output": [{"$ref": "#"}]})])),
    ("missing a thought_signature", contents([SAID], [FUNCTION_CALL], [response()])),
    ("Corrupted", contents([SAID], [FUNCTION_CALL | {"thoughtSignature": "Zm9yZ2Vk"}], [response()])),
    ("200", contents([SAID], [SKIPPED], [response()])),
    (
        "200",
        contents(
            [SAID],
            [SKIPPED | {"thoughtSignature": "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="}],
            [response()],
        ),
    ),
    ("200", contents([SAID], [FUNCTION_CALL], [response()], [SAID], [SAID])),
)
def test_gemini(complaint, expected, change):
    assert expected in complaint("/v1/models/gemini-3.5-flash:generateContent", contents([SAID]), change)


def test_gemini_2_needs_no_signature_and_takes_no_thinking_level(complaint):
    unsigned = contents([SAID], [FUNCTION_CALL], [response()])
    level = config(thinkingConfig={"thinkingLevel": "LOW"})
    assert "Thinking level" in complaint("/v1/models/gemini-2.5-pro:generateContent", unsigned, level)


DOCUMENT = {"document": {"name": "Report", "format": "pdf", "source": {"bytes": ""}}}
CACHE_POINT = {"cachePoint": {"type": "default"}}


def tool_config(*names, **fields):
    specs = [{"toolSpec": {"name": name, "inputSchema": {"json": OBJECT}, **fields}} for name in names]
    return {"toolConfig": {"tools": specs}}


def tool_use(id="a", **fields):
    return {"toolUse": {"toolUseId": id, "name": "f", "input": {}, **fields}}


def tool_result(id="a", content=(SAID,)):
    return {"toolResult": {"toolUseId": id, "content": content}}


def converse(said, answered):
    return messages(user([SAID]), assistant(said), user(answered), **tool_config("f"))


@cases(
    ("must start with a user", messages()),
    ("starting with user", messages(assistant([SAID]), user([SAID]))),
    ("must alternate", messages(user([SAID]), user([SAID]))),
    ("content is empty", messages(user([]))),
    ("is blank", messages(user([{"text": " "}]))),
    ("exactly one key", messages(user([text()]))),
    ("unknown ContentBlock", messages(user([{"image_url": {}}]))),
    ("system.text", {"system": [{"text": ""}]}),
    ("temperature: range", {"inferenceConfig": {"temperature": 1.5}}),
    ("deprecated", {"inferenceConfig": {"temperature": 0}}),
    ("enabled is not", {"additionalModelRequestFields": {"thinking": THINKING}}),
    ("toolConfig field must be defined", converse([tool_use()], [tool_result()]) | {"toolConfig": None}),
    ("toolConfig.tools: Member", tool_config()),
    ("already defined", tool_config("f", "f")),
    ("toolSpec.name", tool_config("a.b")),
    ("toolSpec.description", tool_config("f", description="")),
    ("type must be object", tool_config("f", inputSchema={"json": {}})),
    ("toolChoice", {"toolConfig": tool_config("f")["toolConfig"] | {"toolChoice": {"none": {}}}}),
    ("Expected toolResult", converse([tool_use()], [tool_result("b")])),
    ("duplicate Ids", converse([tool_use(), tool_use()], [tool_result(), tool_result()])),
    ("toolUseId", converse([tool_use("a|b")], [tool_result("a|b")])),
    ("toolUse.input", converse([tool_use(input="{}")], [tool_result()])),
    ("toolResult is empty", converse([tool_use()], [tool_result(content=[])])),
    ("content.json", converse([tool_use()], [tool_result(content=[{"json": [1]}])])),
    (
        "`signature`",
        converse([{"reasoningContent": {"reasoningText": SAID | {"signature": "forged"}}}], [SAID]),
    ),
    ("only in user turns", converse([SAID, DOCUMENT], [SAID])),
    ("included with documents", messages(user([DOCUMENT]))),
    ("document.name", messages(user([SAID, {"document": {"name": "report.pdf"}}]))),
    ("cannot follow a document", messages(user([SAID, DOCUMENT, CACHE_POINT]))),
    ("maximum of 4", messages(user([SAID, CACHE_POINT] * 5))),
    ("JSON string", {"outputConfig": {"textFormat": {"structure": {"jsonSchema": {"schema": OBJECT}}}}}),
)
def test_bedrock(complaint, expected, change):
    assert expected in complaint(
        "/model/us.anthropic.claude-opus-4-8/converse", messages(user([SAID])), change
    )


@cases(
    ("model is required", {"model": None}),
    ("content must be a string", messages(user([text()]))),
    ("base64", messages(user() | {"images": ["data:image/png;base64,AA=="]})),
    ("arguments must be an object", messages(user(), chat_calls("a"), chat_result("a"))),
    ("invalid format", {"format": "xml"}),
)
def test_ollama(complaint, expected, change):
    assert expected in complaint("/api/chat", CHAT, change)


EMBED = {"model": "sim-model", "input": "Hi"}
CONTENT = {"model": "models/m", "content": {"parts": [SAID]}}


@pytest.mark.parametrize(
    ("path", "good", "change", "expected"),
    [
        ("/v1/embeddings", EMBED, {"input": ["Hi", ""]}, "input' is invalid"),
        ("/v1/embeddings", EMBED, {"input": ["Hi"] * 2049}, "input' is invalid"),
        ("/v1/embeddings", EMBED, {"dimensions": 0}, "dimensions: range"),
        ("/v1/embeddings", EMBED, {"temperature": 0}, "Unknown parameter"),
        ("/api/embed", EMBED, {"input": 1}, "invalid input type"),
        ("/models/m:batchEmbedContents", {"requests": [CONTENT]}, {"requests": [CONTENT] * 101}, "1 to 100"),
        ("/models/m:batchEmbedContents", {"requests": [CONTENT]}, {"requests": [{}]}, "model: not specified"),
        ("/models/m:embedContent", CONTENT, {"content": {"parts": []}}, "empty Part"),
        ("/models/m:predict", {"instances": [{"content": "Hi"}]}, {"instances": []}, "1 to 250"),
        (
            "/models/m:predict",
            {"instances": [{"content": "Hi"}]},
            {"instances": [{"content": ""}]},
            "is empty",
        ),
    ],
)
def test_embeddings(complaint, path, good, change, expected):
    assert expected in complaint(path, good, change)
