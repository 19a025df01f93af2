"""What sets one endpoint's answers apart from another's, in a cache that processes share."""

import hashlib
import os
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from cameleer_llm.core.errors import ModelError
from cameleer_llm.providers.provider import Provider
from cameleer_llm.providers.target import Target

# A cloud's tokens differ from one process to the next. These say whose they are.
_CLOUD_ACCOUNT_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_PROFILE",
    "AWS_ROLE_ARN",
    "AZURE_CLIENT_ID",
    "AZURE_TENANT_ID",
    "GOOGLE_APPLICATION_CREDENTIALS",
)
_encode = msgspec.json.Encoder(enc_hook=str).encode


def has_fingerprint(target: Target) -> bool:
    """A live object may sign in as anyone, and another process cannot tell as whom."""
    return target.options.credential is None and target.options.http_client is None


class Fingerprint:
    """A hash of the whole of each target, so that an option added later is covered, and of its credentials."""

    def __init__(self, targets: Sequence[Target], providers: Sequence[Provider]) -> None:
        self._targets = _encode([_without_own_port(target) for target in targets])
        self._providers = providers
        self._accounts: list[object] = []
        self._digest = ""

    def __call__(self) -> str:
        if not self._accounts or None in self._accounts:  # A key that was missing may have been set since.
            accounts = [_account(provider) for provider in self._providers]
            self._digest = hashlib.sha256(self._targets + _encode(accounts)).hexdigest()[:32]
            self._accounts = accounts
        return self._digest


def _without_own_port(target: Target) -> Target:
    is_built_in = target.provider == "simulator" and not target.options.base_url
    return replace(target, base_url="", issuer="") if is_built_in else target


def _account(provider: Provider) -> object:
    try:
        headers = provider.upstream.credentials.fixed_headers
    except ModelError:
        return None
    return [os.environ.get(name) for name in _CLOUD_ACCOUNT_VARIABLES] if headers is None else headers
