"""application.properties, and the {{placeholders}} that read it."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from cameleer_llm.core.errors import ConfigError, suggest, suggest_or
from cameleer_llm.core.options import declared, plain_name, read_options
from cameleer_llm.engine.dsl.files import read_text
from cameleer_llm.engine.dsl.json_text import ends_in_string
from cameleer_llm.engine.dsl.nodes import Node, OptionsT
from cameleer_llm.engine.dsl.problems import Place, Problem, Problems
from cameleer_llm.engine.settings import SETTINGS

MAX_NESTING = 16
MAX_TEXT = 2**20
_BRACES = re.compile(r"\\\{\{|\{\{|\}\}")
_IN_OPTION_VALUE = re.compile(r"\?(?:.*&)?[^=&]*=(?!RAW[({])[^&]*\Z")
_URI_KEYS = ("uri", "to", "toD", "wireTap", "enrich", "deadLetterUri", "compensation", "completion")
_FREE_FORM = ("parameters", "properties")
_UNSUPPORTED_FUNCTION = re.compile(
    r"(aws|azure|base64|bean|boolean|configmap|cyberark|file|gcp|hashicorp|ibm|secret)(-binary|-parameterstore)?"
    r"|service(\.(host|name|port))?"
)
_ABSENT = "\0"
_OPTION_WITHOUT_VALUE = re.compile(rf"(?<=[?&])[^=&?]*=(?:RAW\()?{_ABSENT}\)?(?:&|\Z)")


# camel.jbang.* tells Camel's launcher what to download and package, and has no bearing on a running route.
_OTHER_GROUPS = ("camel.component.", "camel.jbang.")


class Properties:
    """Highest first: values given in code or on the command line, environment variables, files."""

    def __init__(self, given: Mapping[str, object]) -> None:
        self._given = {key: str(value) for key, value in given.items()}
        self._from_files: dict[str, str] = {}
        self._places: dict[str, Place] = {}

    def read(self, folders: Iterable[Path], profile: str | None, problems: Problems) -> None:
        names = ("application.properties", f"application-{profile or 'dev'}.properties")
        files = [folder / name for name in names for folder in folders if (folder / name).is_file()]
        if profile not in (None, "dev", "prod") and names[1] not in (file.name for file in files):
            raise ConfigError(f"There is no {names[1]} for the profile '{profile}'.")
        for file in files:
            with problems.at(Place(file, 1)):
                self._read_file(file)
        for key in self._from_files | self._given:
            with problems.at(self.place(key)):
                self._check_setting(key)

    def _read_file(self, file: Path) -> None:
        import javaproperties  # It brings in xml and urllib, and most servers have no such file.

        line = 1
        try:
            for element in javaproperties.parse(read_text(file)):
                if isinstance(element, javaproperties.KeyValue):
                    # Java keeps trailing spaces, but Camel trims them: no one means them.
                    self._from_files[element.key] = element.value.rstrip(" \t")
                    self._places[element.key] = Place(file, line)
                line += element.source.count("\n")
        except javaproperties.InvalidUEscapeError as error:
            raise Problem(Place(file, line), f"{error}. Write a backslash as \\\\.") from None

    def _check_setting(self, key: str) -> None:
        if not key.startswith("camel.") or key.startswith(_OTHER_GROUPS):
            return
        group = ".".join(key.split(".")[:2]) + "."
        if group not in SETTINGS:
            raise ConfigError(f"'{key}' is not supported. {suggest(group, [*SETTINGS, *_OTHER_GROUPS])}")
        read_options(SETTINGS[group], {key.removeprefix(group): self.get(key)}, in_uri=True)

    def set_default(self, key: str, value: object) -> None:
        if value is not None:
            self._from_files.setdefault(key, str(value))

    def place(self, key: str) -> Place:
        return self._places.get(key, Place(Path("<properties>"), 1))

    def get(self, key: str, nesting: int = 0) -> str | None:
        variable = os.environ.get(re.sub(r"[.-]", "_", key).upper())
        value = self._given.get(key, self._from_files.get(key) if variable is None else variable)
        return value and self.expand(value, nesting=nesting + 1)

    def keys_under(self, prefix: str) -> list[str]:
        return [key for key in self._from_files | self._given if key.startswith(prefix)]

    def under(self, prefix: str) -> dict[str, str]:
        values = {key.removeprefix(prefix): self.get(key) for key in self.keys_under(prefix)}
        return {key: value for key, value in values.items() if value is not None}

    def settings(self, kind: type[OptionsT]) -> OptionsT:
        (group,) = (group for group, each in SETTINGS.items() if each is kind)
        # The environment can set one that no file mentions.
        from_anywhere = {option.name: self.get(group + option.uri_name) for option in declared(kind).values()}
        written = {plain_name(name): value for name, value in (from_anywhere | self.under(group)).items()}
        return kind.parse(written)

    def expand(self, text: str, *, in_uri: bool = False, nesting: int = 0) -> str | None:
        """The text with its placeholders filled in; None if it is an optional one that has no value."""
        if nesting > MAX_NESTING or len(text) > MAX_TEXT:
            raise ConfigError("Placeholders refer to each other in a circle, or grow without end.")
        levels, position = [""], 0
        for brace in _BRACES.finditer(text):
            levels[-1] += text[position : brace.start()]
            position = brace.end()
            if brace[0] == "{{":
                levels.append("")
            elif brace[0] == "}}" and len(levels) > 1:
                placeholder = levels.pop()
                value = self._look_up(placeholder, nesting)
                is_default = placeholder.endswith(f":{value}")
                if in_uri and len(levels) == 1 and not is_default and _IN_OPTION_VALUE.search(levels[0]):
                    value = value.replace("%", "%25").replace("&", "%26")  # A password is still one value.
                if '"' in value and len(levels) == 1 and ends_in_string(levels[0]):
                    value = re.sub(r'(\\.)|"', lambda found: found[1] or '\\"', value)  # It must not end it.
                levels[-1] += value
                if len(levels[-1]) > MAX_TEXT:
                    raise ConfigError(
                        f"With its placeholders filled in, this is over {MAX_TEXT:,} characters."
                    )
            else:
                levels[-1] += brace[0].lstrip("\\")
        if len(levels) > 1:
            raise ConfigError("A {{ is never closed. Write \\{{ for the braces themselves.")
        result = levels[0] + text[position:]
        if in_uri:
            result = _OPTION_WITHOUT_VALUE.sub("", result)
        return None if result == _ABSENT else result.replace(_ABSENT, "")

    def _look_up(self, placeholder: str, nesting: int) -> str:
        optional, negated = placeholder.startswith("?"), placeholder.startswith("!")
        key, has_default, default = placeholder.lstrip("?!").partition(":")
        if has_default and _UNSUPPORTED_FUNCTION.fullmatch(key.strip()):
            hint = "Use {{env:NAME}}, or a property of another name."
            raise ConfigError(f"Camel's placeholder function '{key}:' is not supported. {hint}")
        source = key if has_default and key in ("env", "sys") else None
        if source:
            key, has_default, default = default.partition(":")
        key = key.strip()
        value = (
            os.environ.get(key, os.environ.get(key.upper())) if source == "env" else self.get(key, nesting)
        )
        if value is None and has_default:
            value = default
        if value is not None:
            return {"true": "false", "false": "true"}.get(value.lower(), value) if negated else value
        if optional:
            return _ABSENT
        if source == "env":
            raise ConfigError(
                f"The environment variable {key} is not set. Set it, or write {{{{env:{key}:DEFAULT}}}}."
            )
        hint = suggest_or(key, self._from_files | self._given, f"Set it, or write {{{{{key}:DEFAULT}}}}.")
        raise ConfigError(f"The property '{key}' is not in application.properties. {hint}")

    def fill(self, node: Node, problems: Problems) -> Node:
        """The tree with every placeholder filled in, and without the steps that are disabled."""
        value = node.value
        if isinstance(value, list):
            value = [self.fill(item, problems) for item in value if not self._is_disabled(item, problems)]
        elif isinstance(value, dict):
            value = {
                key: self.fill(child, problems)
                for key, child in value.items()
                if node.name in _FREE_FORM or not (key == "disabled" or self._is_disabled(child, problems))
            }
        elif value and "{{" in value and node.name not in ("description", "note"):
            written, value = value, problems.UNKNOWN
            with problems.at(node.place):
                value = self.expand(written, in_uri=node.name in _URI_KEYS)
        return Node(value, node.place, node.name, node.quoted)

    def _is_disabled(self, node: Node, problems: Problems) -> bool:
        if not isinstance(node.value, dict) or node.name in _FREE_FORM:
            return False
        if not node.name and len(node.value) == 1 and "disabled" not in node:  # A step, under its name.
            return self._is_disabled(node.only_entry(), problems)
        flag = self.fill(node["disabled"], problems)
        with problems.at(flag.place):
            if flag.text.lower() not in ("", "true", "false"):
                raise ConfigError(f"'disabled' is true or false, not '{flag.text}'.")
        return str(flag.value).lower() == "true"
