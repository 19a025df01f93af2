"""Python values as JSON that is the same in every process, since identities are made from it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from operator import itemgetter
from typing import Any

import msgspec

from cameleer_llm.core.messages import plain_value


def plain(value: object, enc_hook: Callable[[Any], object] | None = plain_value) -> Any:
    """A copy as JSON holds it, with each set in order: its own order differs by process. Raises TypeError."""
    return _in_order(value, msgspec.json.decode(msgspec.json.encode(value, enc_hook=enc_hook)), False)


def _in_order(value: Any, copy: Any, in_model: bool) -> Any:
    """Only the value can tell which of the copy's lists were sets, so the two are walked together."""
    if not isinstance(copy, list | dict) or copy == value:
        return copy
    if hasattr(value, "model_dump"):
        in_model, value = True, value.root if getattr(value, "__pydantic_root_model__", False) else value
    if isinstance(copy, dict):
        members = _members(value, copy)
        return {name: _in_order(members.get(name), each, in_model) for name, each in copy.items()}
    if not isinstance(value, list | tuple | set | frozenset) or len(value) != len(copy):
        return copy
    pairs = [(member, _in_order(member, each, in_model)) for member, each in zip(value, copy, strict=True)]
    if isinstance(value, set | frozenset):
        pairs.sort(key=lambda pair: msgspec.json.encode(pair[1]))
        # Stored keys have the members' own order, if there is one. A model's serializer may have moved them.
        with suppress(TypeError):
            pairs = sorted(pairs, key=itemgetter(1 if in_model else 0))
    return [each for _, each in pairs]


def _members(value: Any, copy: dict[str, Any]) -> dict[str, Any]:
    """By the names that they have in the copy."""
    if isinstance(value, Mapping):
        return dict(zip(copy, value.values(), strict=True)) if len(copy) == len(value) else {}
    if isinstance(value, msgspec.Struct):
        renamed = dict(zip(value.__struct_encode_fields__, value.__struct_fields__, strict=True))
    else:
        fields = getattr(type(value), "model_fields", {})
        renamed = {field.serialization_alias: name for name, field in fields.items()}
    return {name: getattr(value, renamed.get(name, name), None) for name in copy}
