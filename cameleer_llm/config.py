"""cameleer.toml: the gateway's models, the user's own vendors and prices, the store and the shared cache."""

import os
import tomllib
from pathlib import Path
from typing import Annotated

import msgspec

from cameleer_llm.core.errors import ConfigError, suggest, suggest_or
from cameleer_llm.core.messages import Json
from cameleer_llm.core.options import Secret
from cameleer_llm.core.usage import Rates

CONFIG_VARIABLE = "CAMELEER_CONFIG"
_REDIS_SCHEMES = ("redis://", "rediss://", "unix://")
_TOP_LEVEL_URLS = {"cache": _REDIS_SCHEMES, "store": ("sqlite:", "postgres:", "postgresql:", "memory:")}


class ModelGroup(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    endpoints: Annotated[list[str], msgspec.Meta(min_length=1)]
    fallbacks: list[str] = []


class Config(msgspec.Struct, frozen=True):
    models: dict[str, str | ModelGroup] = {}
    providers: dict[str, Json] = {}
    prices: dict[str, Rates] = {}
    """By the provider's name for the model."""
    store: str | None = None
    cache: str | None = None
    is_trusted: bool = True
    """False for a file that was merely found in the working directory, which may be anyone's."""

    def __post_init__(self) -> None:
        for name in ("store", "cache"):  # A URL may hold a password.
            if url := getattr(self, name):
                msgspec.structs.force_setattr(self, name, Secret(url))

    @property
    def cache_url(self) -> str | None:
        if url := os.environ.get("CAMELEER_CACHE", "").strip():
            return url
        if self.cache and not self.is_trusted:
            raise ConfigError(
                "./cameleer.toml names a cache, which would see your answers and could forge them. "
                "If you mean it to, name the file in config=, --config or CAMELEER_CONFIG."
            )
        return self.cache

    @property
    def store_url(self) -> str | None:
        return os.environ.get("CAMELEER_STORE") or self.store


def load_config(path: str | os.PathLike[str] | None = None, *, trust_folder: bool = False) -> Config:
    """Reads `path`, else the file that CAMELEER_CONFIG names, else ./cameleer.toml if there is one."""
    named = path or os.environ.get(CONFIG_VARIABLE)
    file = Path(named or "cameleer.toml")
    if not named and not file.exists():
        return Config()
    try:
        tables = tomllib.loads(file.read_text("utf-8-sig"))
        _check(tables)
        return msgspec.convert(tables | {"is_trusted": bool(named) or trust_folder}, Config)
    except UnicodeDecodeError:
        raise ConfigError(f"{file}: the file is not UTF-8. Save it with that encoding.") from None
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        hint = " For LiteLLM's config.yaml, see docs/litellm.md." if file.suffix in (".yaml", ".yml") else ""
        raise ConfigError(f"{file}: this is not TOML: {error}.{hint}") from None
    except ValueError as error:
        raise ConfigError(f"{file}: {error}") from None


def _check(tables: Json) -> None:
    """Says more than converting would, which names neither the entry at fault nor a likely cause."""
    known = [name for name in Config.__struct_fields__ if name != "is_trusted"]
    for name in tables.keys() - known:
        raise ValueError(f"Unknown setting '{name}'. {suggest(name, known)}")
    if not str(tables.get("cache", "redis://")).startswith(_REDIS_SCHEMES):
        raise ValueError(
            "'cache' is a redis://, rediss:// or unix:// URL. A model turns it on with responseCache=exact."
        )
    for name, rates in _table(tables.get("prices")).items():
        for rest, value in _table(rates).items():
            if isinstance(value, dict):
                raise ValueError(f'A name with a dot needs quotes: [prices."{name}.{rest}"].')
        _check_type(f"prices.{name}", rates, Rates)
    for name, model in _table(tables.get("models")).items():
        if str(model).startswith(_TOP_LEVEL_URLS.get(name, ())):
            raise ValueError(
                f"'{name}' is under [models]. Move it to the top of the file, above every [table]."
            )
        fields = ModelGroup.__struct_fields__
        for field in _table(model).keys() - fields:
            advice = f'{suggest(field, fields)} If the name has a dot, it needs quotes: "{name}.{field}".'
            raise ValueError(f"[models.{name}] has no '{field}'. {suggest_or(field, fields, advice)}")
        _check_type(f"models.{name}", model, str | ModelGroup)


def _table(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _check_type(where: str, value: object, kind: object) -> None:
    try:
        msgspec.convert(value, kind)
    except ValueError as error:
        raise ValueError(f"[{where}]: {error}") from None
