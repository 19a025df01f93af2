"""Feeds the parsers random text for a bounded time: python -m tests.engine.fuzz [SECONDS] [SEED]

A parser may accept a text or raise ConfigError. Anything else is a finding.
"""

import random
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

from cameleer_llm import ConfigError, Runtime
from cameleer_llm.core.uri import parse_uri
from cameleer_llm.engine.languages.functions import FUNCTIONS
from cameleer_llm.engine.languages.operators import OPERATORS
from cameleer_llm.engine.languages.simple import Simple
from cameleer_llm.engine.steps.dynamic import UriTemplate

ENGINE = Runtime(store="memory:", properties={"a": "{{b}}", "b": "1", "loop": "{{loop}}"}).engine
WORDS = "body header headers variable exception date now file name properties env jq jsonpath iif not filter"
WORDS += " forEach bodyAs headerAs date-with-timezone UTC last size substring a 1 -2.5 null $param $v é \0"
SIMPLE = [
    *WORDS.split(),
    *"()[]'\"\\.,:?!$@{ \n+-",
    *["${", "}"] * 8,
    "${body}",
    "${header.a",
    "++",
    "$init{",
    "}init$",
]
SIMPLE += [f" {word} " for word in ("&&", "||", "?", ":", "?:", "~>", ":=", *list(OPERATORS)[:18])]
SIMPLE += [f"${{{name}(" for name in list(FUNCTIONS)[::4]] + [")}"] * 4
URI = [
    *"?&=:/%#@ ,()[]{}+a1é\0\ue000\ue001",
    "http://",
    "direct:",
    "RAW(",
    "RAW{",
    "%26",
    "%zz",
    "${body}",
    "x=y",
]
PLACEHOLDERS = [*URI, "{{", "{{", "}}", "}}", "\\{{", "env:", "sys:", "!", "a", "b", "loop"]


def parser():
    return Simple(ENGINE)


PARSERS = {
    "simple expression": (SIMPLE, lambda text: parser().expression(text)),
    "simple function": (SIMPLE, lambda text: parser().expression(f"${{{text}}}")),
    "simple predicate": (SIMPLE, lambda text: parser().predicate(text)),
    "uri": (URI, parse_uri),
    "dynamic uri": (
        URI,
        lambda text: UriTemplate(parser().parts(text), Path(), delimiter=",", allow_options=False),
    ),
    "placeholders": (PLACEHOLDERS, lambda text: ENGINE.properties.expand(text, in_uri=True)),
}


def check(parse, text):
    try:
        with warnings.catch_warnings(
            action="ignore", category=FutureWarning
        ):  # About odd regular expressions.
            parse(text)
    except ConfigError:
        return "refused"
    return "parsed"


def main(seconds=30, seed=1):
    chance, counts, deadline = random.Random(seed), Counter(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        for name, (tokens, parse) in PARSERS.items():
            text = "".join(chance.choices(tokens, k=chance.randint(1, 14)))
            try:
                counts[check(parse, text)] += 1
            except Exception as error:
                counts["findings"] += 1
                print(f"{name}: {text!r}: {error!r}")
    print(dict(counts))
    return bool(counts["findings"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
