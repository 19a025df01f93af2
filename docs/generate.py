"""Fills the tables between `<!-- generated: NAME -->` and `<!-- end -->` from the declarations."""

import re
from pathlib import Path
from typing import Literal, get_args, get_origin

import msgspec

from cameleer_llm.components.models.endpoint import RouteModelOptions
from cameleer_llm.core.model_options import CallOptions, ModelOptions, ReliabilityOptions
from cameleer_llm.core.options import Duration, Options, declared
from cameleer_llm.providers.presets import Preset, Presets

BLOCK = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def shown(default, kind=None):
    if default is msgspec.NODEFAULT:
        return "required"
    if default in (None, "", (), {}):
        return ""
    if kind is Duration:
        return f"`{default:g}s`" if default >= 1 else f"`{default * 1000:g}ms`"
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


TABLES = {
    "call options": lambda: options_table(CallOptions),
    "reliability options": lambda: options_table(ReliabilityOptions, without=CallOptions),
    "endpoint options": lambda: options_table(ModelOptions, without=ReliabilityOptions),
    "route model options": lambda: options_table(RouteModelOptions, without=ModelOptions),
    "presets": presets_table,
    "preset fields": preset_fields_table,
}


def filled(page):
    return BLOCK.sub(lambda block: block[1] + TABLES[block[2]]() + block[3], page.read_text("utf-8"))


if __name__ == "__main__":
    for page in Path(__file__).parent.glob("*.md"):
        page.write_text(filled(page), "utf-8")
