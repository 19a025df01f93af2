"""What Claude models refuse, whether Anthropic or Bedrock serves them."""

import re

from cameleer_llm.testing.simulator.rules import has_type, require, require_range, subschemas
from cameleer_llm.testing.simulator.wire import Json

SAMPLING = ("temperature", "top_p", "top_k")


class Claude:
    def __init__(self, model: str) -> None:
        found = re.search(r"claude-([a-z]+)-(\d)(?:[-.](\d)(?!\d))?", model)
        self.family = found[1] if found else ""
        # A name without a version, such as sim-model, is held only to the rules of every version.
        self.version = float(f"{found[2]}.{found[3] or 0}") if found else 0
        self.is_mythic = self.family in ("fable", "mythos")
        self.binds_thinking = self.version >= (5.1 if self.is_mythic else 5.5)

    def check(self, options: Json, *, forces_tool: bool, prefills: bool) -> None:
        """`options` has Anthropic's field names."""
        require_range(options, "max_tokens", 1, 64_000 if self.version == 4.5 else 128_000)
        require_range(options, "temperature", 0, 1)
        sampling = [name for name in SAMPLING if options.get(name) is not None]
        if self.version >= 4.7:
            require(not sampling, f"`{'`, `'.join(sampling)}` is deprecated for this model.")
        if self.version >= 4.5:
            require(
                not {"temperature", "top_p"} <= set(sampling),
                "`temperature` and `top_p` cannot both be specified for this model.",
            )
        if self.version >= 4.6:
            require(not prefills, "This model does not support assistant message prefill.")
        if self.binds_thinking and self.family != "haiku":
            require(not forces_tool, "tool_choice: forced tool use is not supported for this model.")
        if thinking := options.get("thinking"):
            self._check_thinking(thinking, options, forces_tool)

    def _check_thinking(self, thinking: Json, options: Json, forces_tool: bool) -> None:
        unsupported = f"thinking.type.{thinking['type']} is not supported for this model."
        match thinking["type"]:
            case "enabled":
                require(self.version < 4.7, unsupported)
                require(thinking["budget_tokens"] >= 1024, "thinking.budget_tokens: must be at least 1024")
                require(
                    thinking["budget_tokens"] < (options.get("max_tokens") or float("inf")),
                    "`max_tokens` must be greater than `thinking.budget_tokens`.",
                )
                require(not forces_tool, "Thinking may not be enabled when tool_choice forces tool use.")
                require(
                    options.get("temperature") in (None, 1),
                    "`temperature` may only be set to 1 when thinking is enabled.",
                )
            case "adaptive":
                require(not 0 < self.version < 4.6, unsupported)
            case "disabled":
                require(not self.is_mythic and (self.version < 5.5 or self.family == "haiku"), unsupported)


def check_strict_schema(root: Json, where: str) -> None:
    for schema in subschemas(root):
        if has_type(schema, "object"):
            require(
                schema.get("additionalProperties") is False,
                f"{where}: For 'object' type, 'additionalProperties' must be explicitly set to false",
            )
        for bound in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "maxItems"):
            require(bound not in schema, f"{where}: property '{bound}' is not supported")
        require(schema.get("minItems", 0) <= 1, f"{where}: 'minItems' other than 0 or 1 is not supported")
    for name, definition in root.get("$defs", {}).items():
        references = [schema.get("$ref") for schema in subschemas(definition)]
        require(f"#/$defs/{name}" not in references, f"{where}: Circular reference detected: {name}")
