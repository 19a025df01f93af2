"""Fills the tables between `<!-- generated: NAME -->` and `<!-- end -->` from the declarations."""

import inspect
import pkgutil
import re
import sys
from pathlib import Path
from typing import Literal, get_args, get_origin

import msgspec

import cameleer_llm.runtime  # noqa: F401 (it registers every step)
from cameleer_llm import components
from cameleer_llm.agent.facade import AgentOptions
from cameleer_llm.components.agents.mcp_servers import McpServerOptions
from cameleer_llm.components.models.endpoint import RouteModelOptions
from cameleer_llm.core.model_options import CallOptions, ModelOptions, ReliabilityOptions
from cameleer_llm.core.options import Duration, Options, declared, format_duration
from cameleer_llm.engine import beans, compiler, languages, loader, recovery, routes, settings
from cameleer_llm.engine.dsl import rest_dsl
from cameleer_llm.engine.languages import functions, ognl, operators
from cameleer_llm.engine.steps import balance, breaker, formats
from cameleer_llm.providers.presets import Preset, Presets

BLOCK = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)

# The fixed bounds that a user could meet, each with the constant that sets it.
BOUNDS = {
    "A provider's reply": "providers.upstream:MAX_REPLY_BYTES",
    "Texts in one embeddings request to the gateway": "server.gateway.embeddings:MAX_INPUTS",
    "Pairs of key and model whose usage a process counts apart": "accounts.books:MAX_SERIES",
    "Characters of a tool's result": "agent.outcomes:MAX_RESULT_CHARS",
    "Tool calls of one turn that run at once": "agent.loop:MAX_PARALLEL_CALLS",
    "Threads for sync tools": "agent.functions:MAX_TOOL_THREADS",
    "Characters of a `run_id`": "agent.runner:MAX_RUN_ID_CHARS",
    "In a route: a back end's reply, a file, a streamed body; by default, a request": "engine.values:MAX_BODY_BYTES",
    "JSON nesting in a route": "engine.values:MAX_JSON_DEPTH",
    "A route, properties or resource file": "engine.dsl.files:MAX_FILE_BYTES",
    "YAML nesting": "engine.dsl.files:MAX_DEPTH",
    "YAML nodes in a file, with aliases expanded": "engine.dsl.files:MAX_NODES",
    "Query or form parameters": "server.rest_request:MAX_PARAMETERS",
    "Routes calling routes": "engine.routes:MAX_ROUTE_DEPTH",
    "Simple functions inside functions": "engine.languages.simple:MAX_DEPTH",
    "Rounds of a loop; messages in a group; names that a `file:` source remembers": "engine.values:MAX_ITEMS",
    "Open aggregation groups": "engine.steps.aggregate:MAX_GROUPS",
    "Keys at a throttle": "engine.steps.pacing:MAX_KEYS",
    "Messages waiting at a throttle, for one key": "engine.steps.pacing:MAX_WAITING",
    "Pending wire taps of one step": "engine.steps.sending:MAX_PENDING_TAPS",
    "Dynamic endpoints kept open": "engine.registry:MAX_DYNAMIC_ENDPOINTS",
    "Connections to back ends": "components.http:MAX_CONNECTIONS",
    "A line of a batch": "batch.lines:MAX_LINE_BYTES",
}


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def shown(default, kind=None):
    if default is msgspec.NODEFAULT:
        return "required"
    if default in (None, "", (), {}):
        return ""
    if isinstance(default, tuple | str):
        return f"`{repr(default if isinstance(default, str) else ','.join(default))[1:-1]}`"
    if kind is Duration:
        return f"`{format_duration(default)}`"
    return f"`{str(default).lower() if isinstance(default, bool) else default}`"


def with_choices(doc, kind):
    kinds = [kind, *get_args(kind)]
    choices = [choice for each in kinds if get_origin(each) is Literal for choice in get_args(each)]
    return f"{doc} One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else doc


def options_table(options, without=Options):
    rows = [
        [f"`{each.uri_name}`", shown(each.default, each.type), with_choices(each.doc, each.type)]
        for name, each in declared(options).items()
        if name not in declared(without)
    ]
    return table(["Option", "Default", "Meaning"], rows)


def presets_table():
    presets, rows = Presets({}), []
    for name in presets.names():
        preset = presets.resolve(name)
        keys = " or ".join(f"`{variable}`" for variable in preset.key_variables)
        if preset.base_url:
            rows.append([f"`{name}`", f"`{preset.base_url}`", f"{keys} (optional)" if preset.local else keys])
        elif keys:
            rows.append([f"`{name}`", "See below", keys])
    return table(["Provider", "Base URL", "Key"], rows)


def preset_fields_table():
    rows = []
    for field in msgspec.structs.fields(Preset):
        kind, doc, *_ = get_args(field.type)
        default = None if field.default is msgspec.NODEFAULT else field.default
        rows.append([f"`{field.name}`", shown(default), with_choices(doc, kind)])
    return table(["Field", "Default", "Meaning"], rows)


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def sections(entries):
    """Each entry is a name, what documents it, its options and its other keys. Names may share a section."""
    names = {}
    for name, *rest in sorted(entries, key=lambda entry: entry[0].lower()):
        names.setdefault(tuple(rest), []).append(name)
    text = ""
    for (documented, options, keys), shared in names.items():
        text += f"\n### {', '.join(shared)}\n\n{inspect.getdoc(documented)}\n"
        text += f"\nTakes {keys}.\n" if keys else ""
        text += f"\n{options_table(options)}" if declared(options) else ""
    return text + "\n"


def step_entries():
    for name, kind in compiler.STEPS.items():
        hidden = (
            *compiler.EXPRESSION,
            *formats.UNSUPPORTED,
            *(n.removesuffix("LoadBalancer") for n in balance.BALANCERS),
        )
        keys = [f"`{key}`" for key in kind.children if key not in hidden]
        yield (
            name,
            kind.build,
            kind.options,
            ", ".join(["an expression"] * ("expression" in kind.children) + keys),
        )


def component_entries():
    for scheme, name in components.BUILT_IN.items():
        if scheme not in components.MODEL_SCHEMES:
            component = pkgutil.resolve_name(name)
            module = sys.modules[name.partition(":")[0]]
            yield (
                scheme,
                module,
                component.options,
                f"its path as the parameter {listed(component.path.split(':'))}",
            )


def function_list():
    return (
        listed(
            f"{name}({', '.join(inspect.signature(f).parameters)})" for name, f in functions.FUNCTIONS.items()
        )
        + ".\n"
    )


def refused_table():
    kinds = {
        "Top-level keys": loader.UNSUPPORTED,
        "Steps": compiler.UNSUPPORTED_STEPS,
        "Languages": languages.UNSUPPORTED,
        "Data formats": formats.UNSUPPORTED,
    }
    return table(["Kind", "Refused"], [[kind, listed(names)] for kind, names in kinds.items()])


def bounds_table():
    def in_words(constant):
        value = pkgutil.resolve_name(f"cameleer_llm.{constant}")
        return f"{value / 2**20:g} MiB" if constant.endswith("_BYTES") else f"{value:,}"

    return table(["What", "At most"], [[what, in_words(constant)] for what, constant in BOUNDS.items()])


TABLES = {
    "bounds": bounds_table,
    "agent options": lambda: options_table(AgentOptions),
    "steps": lambda: sections(step_entries()),
    "balancers": lambda: sections((n, build, o, listed(k)) for n, (o, build, k) in balance.BALANCERS.items()),
    "data formats": lambda: sections((n, build, o, "") for n, (o, build) in formats.FORMATS.items()),
    "languages": lambda: sections((n, build, o, "") for n, (o, build) in languages.LANGUAGES.items()),
    "components": lambda: sections(component_entries()),
    "beans": lambda: sections((name, kind, kind, "") for name, kind in beans.BUILT_IN.items()),
    "functions": function_list,
    "methods": lambda: listed(ognl.METHODS) + ".\n",
    "operators": lambda: listed(operators.OPERATORS) + ".\n",
    "refused": refused_table,
    "route": lambda: options_table(routes.RouteOptions),
    "onCompletion": lambda: options_table(routes.CompletionOptions),
    "error handler": lambda: options_table(recovery.DeadLetterOptions),
    "redeliveryPolicy": lambda: options_table(recovery.RedeliveryPolicy),
    "resilience4jConfiguration": lambda: options_table(breaker.BreakerSettings),
    "rest": lambda: options_table(rest_dsl.RestOptions),
    "rest param": lambda: options_table(rest_dsl.Parameter),
    "restConfiguration": lambda: options_table(rest_dsl.RestConfiguration),
    **{group: lambda kind=kind: options_table(kind) for group, kind in settings.SETTINGS.items()},
    "call options": lambda: options_table(CallOptions),
    "reliability options": lambda: options_table(ReliabilityOptions, without=CallOptions),
    "endpoint options": lambda: options_table(ModelOptions, without=ReliabilityOptions),
    "route model options": lambda: options_table(RouteModelOptions, without=ModelOptions),
    "mcp server options": lambda: options_table(McpServerOptions),
    "presets": presets_table,
    "preset fields": preset_fields_table,
}


def filled(page):
    return BLOCK.sub(lambda block: block[1] + TABLES[block[2]]() + block[3], page.read_text("utf-8"))


if __name__ == "__main__":
    for page in Path(__file__).parent.glob("*.md"):
        page.write_text(filled(page), "utf-8")
