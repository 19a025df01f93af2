"""SigV4, with whatever credentials botocore finds."""

import time
from functools import cached_property
from typing import Any

from cameleer_llm.core.errors import needs_extra
from cameleer_llm.core.model_options import ModelOptions
from cameleer_llm.providers.clouds import aws_region
from cameleer_llm.providers.credentials.base import Credentials, Held, Refreshed

# botocore renews temporary credentials 15 minutes early, so a copy is good for this long.
_RECHECK_SECONDS = 60
_MISSING = (
    "No AWS credentials: set AWS_BEARER_TOKEN_BEDROCK, AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret"
)


class SigV4(Credentials):
    fixed_headers = None

    def __init__(self, options: ModelOptions) -> None:
        self._options = options
        self._signer = Refreshed(self._fetch, _MISSING)

    @cached_property
    def _source(self) -> Any:
        with needs_extra("aws", "Without AWS_BEARER_TOKEN_BEDROCK or apiKey, calling Bedrock"):
            from botocore.session import Session
        options = self._options
        session: Any = options.credential or Session(profile=options.profile)
        if options.access_key and options.credential is None:
            session.set_credentials(options.access_key, options.secret_key or "", options.session_token)
        if (source := session.get_credentials()) is None:
            raise LookupError("none were found")
        return source

    def _fetch(self) -> Held[Any]:
        frozen = self._source.get_frozen_credentials()
        from botocore.auth import SigV4Auth

        self.secrets = (*filter(None, (frozen.secret_key, frozen.token)), *self.secrets[:2])
        signer = SigV4Auth(frozen, "bedrock", aws_region(self._options))
        return Held(signer, time.time() + _RECHECK_SECONDS, time.time() + 5 * _RECHECK_SECONDS)

    async def headers(self, url: str, body: bytes) -> dict[str, str]:
        signer = await self._signer.get()
        from botocore.awsrequest import AWSRequest

        request = AWSRequest("POST", url, {"Content-Type": "application/json"}, body)
        signer.add_auth(request)
        return dict(request.headers.items())
