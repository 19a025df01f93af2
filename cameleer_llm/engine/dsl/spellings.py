"""Camel has several ways to write one thing. These turn each into the one that the compiler reads."""

from collections.abc import Iterable
from dataclasses import replace

from cameleer_llm.engine.dsl.nodes import Node

_CLAUSES = {"doCatch": "doTry", "doFinally": "doTry", "onFallback": "circuitBreaker"}


def flatten(node: Node, prefix: str = "") -> Iterable[tuple[str, str]]:
    """`parameters` as a URI would hold them: a map gives dotted names, and a list is joined by commas."""
    for name, child in node.entries.items():
        if isinstance(child.value, dict):
            yield from flatten(child, f"{prefix}{name}.")
        elif isinstance(child.value, list):
            yield prefix + name, ",".join(item.text for item in child.value)
        elif child.value is not None:
            is_raw = child.value[:4] + child.value[-1:] in ("RAW()", "RAW{}")
            yield prefix + name, child.value[4:-1] if is_raw else child.value


def attach_clauses(items: list[Node]) -> list[Node]:
    """Nests what Camel lets stand side by side: a block and its clauses, a saga and the steps after it."""
    steps: list[Node] = []
    for position, item in enumerate(items):
        name = next(iter(item.value), "") if isinstance(item.value, dict) else ""
        if name == "saga" and "steps" not in item[name]:
            rest = Node(items[position + 1 :], item.place, "steps")
            return [*steps, item.with_entries(item[name].with_entries(rest))]
        if name not in _CLAUSES:
            steps.append(item)
        elif steps and isinstance(steps[-1].value, dict) and _CLAUSES[name] in steps[-1]:
            block = steps[-1].only_entry()
            inside = replace(block["steps"], value=[*block["steps"].items, item])
            steps[-1] = steps[-1].with_entries(block.with_entries(inside))
        else:
            raise item.problem(f"'{name}' belongs inside a '{_CLAUSES[name]}'.")
    return steps
