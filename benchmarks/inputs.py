"""What is sent, and what must come back."""

ANSWER = "The quick brown fox jumps over the lazy dog. " * 4
CHUNKS = 200
STREAMED = "".join(f"w{n} " for n in range(CHUNKS))
SENTENCE = "Please summarise the following report for the board, and keep its figures exact. "


def conversation(call: object, turns: int = 1, text: str = SENTENCE * 12) -> list[dict]:
    """Every message holds `call`, so that nothing can be memoised from one call to the next."""
    roles = (["assistant", "user"] * turns)[-turns:]
    return [{"role": role, "content": f"{call} {n} {text}"} for n, role in enumerate(roles)]


def tools(count: int) -> list[dict]:
    field = {"type": "string", "description": "Which record to look up, as the customer wrote it."}
    return [
        {
            "type": "function",
            "function": {
                "name": f"tool_{n}",
                "description": SENTENCE * 2,
                "parameters": {
                    "type": "object",
                    "properties": {name: dict(field) for name in ("id", "region", "since", "fields")},
                    "required": ["id"],
                },
            },
        }
        for n in range(count)
    ]


def anthropic_tools(tools: list[dict]) -> list[dict]:
    functions = [tool["function"] for tool in tools]
    return [
        {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
        for f in functions
    ]


def small(call: object) -> dict:
    """1 KB."""
    return {"messages": conversation(call)}


def large(call: object) -> dict:
    """100 KB."""
    return {"messages": conversation(call, 40, SENTENCE * 27), "tools": tools(20)}
