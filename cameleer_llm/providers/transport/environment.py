"""The proxy and CA variables, read once. aiohttp would read them in a thread on every call."""

import os
import ssl
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from cameleer_llm.core.errors import ConfigError

CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")


def proxy_for(url: str) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    address, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(address.netloc):
        return None
    if not proxy.startswith(("http://", "https://")) and "://" in proxy:
        raise ConfigError(
            f"The proxy for {address.hostname} is {proxy.partition(':')[0]}; only HTTP proxies work."
        )
    return proxy if "://" in proxy else f"http://{proxy}"


def ca_locations() -> tuple[tuple[str, str], ...]:
    return tuple((name, path) for name in CA_VARIABLES if (path := os.environ.get(name)))


@lru_cache(maxsize=8)
def tls_context(locations: tuple[tuple[str, str], ...], protocols: tuple[str, ...]) -> ssl.SSLContext:
    """Trusts the system's authorities and those that the variables name. Shared, so that pools are too."""
    context = ssl.create_default_context()
    context.set_alpn_protocols(protocols)
    for path, variable in {path: variable for variable, path in locations}.items():
        try:
            context.load_verify_locations(*((None, path) if Path(path).is_dir() else (path,)))
        except OSError as error:
            if variable != "SSL_CERT_DIR":  # It may be a list, which OpenSSL has already read.
                raise ConfigError(f"{variable} names no certificates: {error.strerror}.") from None
    return context
