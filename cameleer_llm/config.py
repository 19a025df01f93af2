"""cameleer.toml: the user's own vendors and prices, and the store."""

import os
import tomllib
from pathlib import Path

import msgspec

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.messages import Json
from cameleer_llm.core.usage import Rates

CONFIG_VARIABLE = "CAMELEER_CONFIG"


class Config(msgspec.Struct, frozen=True):
    providers: dict[str, Json] = {}
    prices: dict[str, Rates] = {}
    """By the provider's name for the model."""
    store: str | None = None


def load_config(path: str | os.PathLike[str] | None = None) -> Config:
    """Reads `path`, else the file that CAMELEER_CONFIG names, else ./cameleer.toml if there is one."""
    named = path or os.environ.get(CONFIG_VARIABLE)
    file = Path(named or "cameleer.toml")
    if not named and not file.exists():
        return Config()
    try:
        tables = tomllib.loads(file.read_text("utf-8-sig"))
        for name in tables.keys() - Config.__struct_fields__:
            raise ValueError(f"Unknown setting '{name}'. {suggest(name, Config.__struct_fields__)}")
        for model, rates in tables["prices"].items() if isinstance(tables.get("prices"), dict) else ():
            _check_rates(model, rates)
        return msgspec.convert(tables, Config)
    except UnicodeDecodeError:
        raise ConfigError(f"{file}: the file is not UTF-8. Save it with that encoding.") from None
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}.") from None
    except ValueError as error:
        raise ConfigError(f"{file}: {error}") from None


def _check_rates(model: str, rates: object) -> None:
    for name, value in rates.items() if isinstance(rates, dict) else ():
        if isinstance(value, dict):
            raise ValueError(f'A name with a dot needs quotes: [prices."{model}.{name}"].')
    try:
        msgspec.convert(rates, Rates)
    except ValueError as error:
        raise ValueError(f"[prices.{model}]: {error}") from None
