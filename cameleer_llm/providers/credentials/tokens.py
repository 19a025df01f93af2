"""Bearer tokens from Entra ID and from Google."""

import time
from collections.abc import Callable
from datetime import UTC
from functools import cache
from typing import Any

from cameleer_llm.core.errors import needs_extra
from cameleer_llm.core.model_options import ModelOptions
from cameleer_llm.providers.credentials.base import Credentials, Held, Refreshed

_GOOGLE_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class Token(Credentials):
    fixed_headers = None

    def __init__(self, fetch: Callable[[], Held[str]], failure: str) -> None:
        self._token = Refreshed(fetch, failure)

    async def headers(self, url: str, body: bytes) -> dict[str, str]:
        token = await self._token.get()
        if token not in self.secrets:
            self.secrets = (token, *self.secrets[:1])  # Calls in flight still carry the one before.
        return {"Authorization": f"Bearer {token}"}


def entra_token(options: ModelOptions) -> Token:
    host = "cognitiveservices.azure.com" if options.api_version else "ai.azure.com"

    @cache
    def credential() -> Any:
        if options.credential is not None:
            return options.credential
        with needs_extra("azure", "Entra ID"):
            from azure.identity import DefaultAzureCredential
        return DefaultAzureCredential()

    def fetch() -> Held[str]:
        token = credential().get_token(options.token_scope or f"https://{host}/.default")
        return Held(token.token, token.expires_on - 300, token.expires_on)

    return Token(fetch, "No AZURE_OPENAI_API_KEY, and Entra ID gave no token")


def google_token(options: ModelOptions) -> Token:
    @cache
    def signer() -> tuple[Any, Any]:
        with needs_extra("google", "Signing in to Vertex AI"):
            import google.auth
            from google.auth.credentials import with_scopes_if_required
            from google.auth.transport.requests import Request
            from google.oauth2.service_account import Credentials as ServiceAccount
        credential: Any = options.credential
        if credential is None and options.service_account_key:
            credential = ServiceAccount.from_service_account_file(options.service_account_key)  # type: ignore[no-untyped-call]
        elif credential is None:
            credential, _ = google.auth.default(_GOOGLE_SCOPES)
        return with_scopes_if_required(credential, _GOOGLE_SCOPES), Request()  # type: ignore[no-untyped-call]

    def fetch() -> Held[str]:
        credential, request = signer()
        if not credential.valid:  # It stops being so 225 s before it expires.
            credential.refresh(request)
        expiry = credential.expiry.replace(tzinfo=UTC).timestamp() if credential.expiry else time.time() + 600
        return Held(credential.token, expiry - 225, expiry)

    return Token(
        fetch, "No Google credentials: set GOOGLE_APPLICATION_CREDENTIALS, serviceAccountKey or apiKey"
    )
