"""From an endpoint to what it may call: its own target, and then its fallbacks'."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice

from msgspec.structs import replace

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.model_options import ReliabilityOptions
from cameleer_llm.providers.presets import Presets
from cameleer_llm.providers.target import Endpoint, Target, read_endpoint, resolve

MAX_FALLBACKS = 16

# Never a key, an address or a header; nor what only one API would understand.
_INHERITED = set(ReliabilityOptions.__struct_fields__) - {"additional_body_property"} | {"json_schema"}
_STARTS_A_MODEL = re.compile(r"[\w.-]+[:/]\S")


def targets_of(endpoint: Endpoint, presets: Presets) -> list[Target]:
    targets = list(islice(_with_fallbacks(endpoint, presets), MAX_FALLBACKS + 2))
    if len(targets) > MAX_FALLBACKS + 1:
        raise ConfigError(f"A model may have at most {MAX_FALLBACKS} fallbacks.")
    return targets


def _with_fallbacks(endpoint: Endpoint, presets: Presets) -> Iterator[Target]:
    yield _resolve(endpoint.under({"fallback_models": None}), presets)  # They may hold keys.
    inherited = {name: value for name, value in endpoint.options.items() if name in _INHERITED}
    given = endpoint.options.get("fallback_models") or ()
    listed = (
        _split(given) if isinstance(given, str) else given if isinstance(given, list | tuple) else [given]
    )
    for position, model in enumerate(listed, 1):
        try:
            fallback = model.pipeline.endpoint if hasattr(model, "pipeline") else read_endpoint(model)
            yield from _with_fallbacks(fallback.over(inherited), presets)
        except ConfigError as error:
            raise ConfigError(f"Fallback {position}: {error}") from None


def _split(text: str) -> list[str]:
    """On the commas between models, but not on those inside one's own options."""
    names: list[str] = []
    for piece in text.split(","):
        if names and "?" in names[-1] and not _STARTS_A_MODEL.match(piece.strip()):
            names[-1] += f",{piece}"
        elif piece.strip():
            names.append(piece)
    return names


def _resolve(endpoint: Endpoint, presets: Presets) -> Target:
    if endpoint.options.get("provider") != "simulator" or endpoint.options.get("base_url"):
        return resolve(endpoint, presets)
    # Given as the preset's own address, it is never proxied.
    target = resolve(endpoint.under({"base_url": f"{_simulator_url()}/v1"}), presets)
    return replace(target, options=replace(target.options, base_url=None))


@cache
def _simulator_url() -> str:
    from cameleer_llm.testing import Simulator

    simulator = Simulator()
    simulator.start()
    return simulator.url
