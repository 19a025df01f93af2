"""One provider over HTTP: signs and sends a body, and turns whatever goes wrong into a ModelError."""

import asyncio
import re
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from time import monotonic

from cameleer_llm.core.errors import ConfigError, ModelError, bad_reply, describe_malformed
from cameleer_llm.providers.credentials import credentials_for
from cameleer_llm.providers.credentials.base import Credentials
from cameleer_llm.providers.failures import MAX_MESSAGE_CHARS, http_error, request_id_in
from cameleer_llm.providers.target import Target
from cameleer_llm.providers.transport import Response, transport_for
from cameleer_llm.providers.transport.watchdog import Watchdog

DEFAULT_IDLE_SECONDS = 600.0
DEFAULT_TOTAL_SECONDS = 3600.0
MAX_REPLY_BYTES = 256 << 20
MAX_ERROR_BYTES = 1 << 20
# After a stream's last event, the end of the body is worth this wait: it saves the connection.
_LINGER_SECONDS = 0.25
# Pieces that come closer together are left to be read as one, since passing each on costs a system call.
_BURST_SECONDS = 0.0003
_RESPONSES_HINT = "; for a server without that API, use llm:chat-completion?baseUrl=..."


class Upstream:
    def __init__(self, target: Target) -> None:
        options, preset = target.options, target.preset
        self.label = target.label
        self._target = target
        self._transport = transport_for(
            options, target.base_url, use_proxy=bool(options.base_url) or not preset.local
        )
        self._idle = options.read_timeout or options.request_timeout or DEFAULT_IDLE_SECONDS
        self._total = options.request_timeout or max(DEFAULT_TOTAL_SECONDS, self._idle)
        self._sending = options.write_timeout or 0.0
        for name, value in (preset.headers | options.additional_header).items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(
                r"[\t -~]*", value
            ):
                raise ConfigError(
                    f"The header {name!r} has a line break or another character that headers cannot."
                )

    @cached_property
    def credentials(self) -> Credentials:
        """Looked up at the first call, so that a model can be built before its key is loaded."""
        return credentials_for(self._target)

    @cached_property
    def _headers(self) -> dict[str, str]:
        layers = (
            {"Content-Type": "application/json", "User-Agent": "cameleer-llm"},
            self._target.preset.headers,
            self.credentials.fixed_headers or {},
            self._target.options.additional_header,
        )
        return {name.title(): value[:] for layer in layers for name, value in layer.items()}

    def add_headers(self, headers: Mapping[str, str]) -> None:
        self._headers |= {name.title(): value[:] for name, value in headers.items()}

    def _with_clients(self, headers: Mapping[str, str]) -> dict[str, str]:
        """A gateway client's headers replace the preset's, but not the endpoint's own. Betas add up."""
        merged = {**self._headers, **headers}
        for name in map(str.title, self._target.options.additional_header):
            merged[name] = self._headers[name]
        if "Anthropic-Beta" in headers and "Anthropic-Beta" in self._headers:
            merged["Anthropic-Beta"] = f"{self._headers['Anthropic-Beta']},{headers['Anthropic-Beta']}"
        return merged

    async def post(self, url: str, body: bytes, clients: Mapping[str, str] | None = None) -> "Incoming":
        """Returns when a successful reply begins."""
        headers = self._with_clients(clients) if clients else self._headers
        watchdog = Watchdog(self._idle, self._total, self._sending)
        try:
            with watchdog:
                if self.credentials.fixed_headers is None:
                    headers = headers | await self.credentials.headers(url, body)
                response = await self._transport.post(url, headers, body)
        except BaseException as error:
            watchdog.stop()
            if not isinstance(error, self._transport.errors):
                raise
            failure = _network_error(error)
        else:
            incoming = Incoming(response, watchdog, self._transport.errors)
            if 200 <= response.status < 300:
                return incoming
            failure = await incoming.as_error()
            if failure.status in (404, 405):
                failure.message += f" (POST {url}{_RESPONSES_HINT if url.endswith('/responses') else ''})"
        raise failure  # Outside the handler: the library's own error holds the request's headers.

    def blame(self, error: ModelError, incoming: "Incoming | None" = None) -> ModelError:
        """Records the error as an attempt at this provider, with no key left in it."""
        known = self.__dict__.get("credentials")
        headers = [value.removeprefix("Bearer ") for value in self._target.options.additional_header.values()]
        # Blanking a short placeholder key, such as "none", would only garble the message.
        for secret in [each for each in (*(known.secrets if known else ()), *headers) if len(each) >= 8]:
            error.message = error.message.replace(secret, "***")
            error.body = error.body and error.body.replace(secret, "***")
        error.message = error.message[:MAX_MESSAGE_CHARS]
        error.args = (error.message,)
        error.request_id = error.request_id or (incoming.request_id if incoming else None)
        error.record_attempt(self.label)
        error.__context__ = None
        return error

    async def aclose(self) -> None:
        await self._transport.aclose()


class Incoming:
    """A reply that is arriving."""

    __slots__ = ("_network_errors", "_received", "_watchdog", "response")

    def __init__(
        self, response: Response, watchdog: Watchdog, network_errors: tuple[type[Exception], ...]
    ) -> None:
        self.response = response
        self._watchdog = watchdog
        self._network_errors = network_errors
        self._received = 0

    @property
    def request_id(self) -> str | None:
        return request_id_in(self.response.headers)

    async def read(self, pass_on: Callable[[bytes], bool] | None = None) -> bytes:
        """The next piece that `pass_on` does not take."""
        try:
            with self._watchdog:
                if pass_on:
                    data = await self.response.read_past(partial(self._offer, pass_on))
                else:
                    data = await self.response.read()
        except self._network_errors as error:
            if data := self.response.unread():
                return data
            failure = _network_error(error)
        else:
            self._received += len(data)
            if self._received <= MAX_REPLY_BYTES:
                return data
            failure = ModelError(f"The reply is larger than {MAX_REPLY_BYTES >> 20} MB.", "bad_reply")
        raise failure

    def _offer(self, pass_on: Callable[[bytes], bool], data: bytes) -> bool:
        now = monotonic()
        is_in_a_burst = now - self._watchdog.silent_since < _BURST_SECONDS
        if is_in_a_burst or self._received > MAX_REPLY_BYTES or not pass_on(data):
            return False
        self._received += len(data)
        self._watchdog.silent_since = now
        return True

    async def read_all(self, limit: int = MAX_REPLY_BYTES) -> bytes:
        pieces = []
        try:
            while self._received <= limit and not self.response.at_end() and (data := await self.read()):
                pieces.append(data)
        finally:
            await self.aclose()
        return b"".join(pieces)

    async def as_error(self) -> ModelError:
        body = b""
        with suppress(ModelError):  # The status says enough.
            body = await self.read_all(MAX_ERROR_BYTES)
        error = http_error(self.response.status, self.response.headers, body)
        error.request_id = self.request_id or error.request_id
        return error

    async def linger(self) -> None:
        if self.response.at_end():
            return
        with suppress(ModelError, TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while await self.read():
                    pass

    async def aclose(self) -> None:
        self._watchdog.stop()
        await self.response.aclose()


def unreadable(error: Exception, sample: str = "") -> ModelError:
    detail = describe_malformed(error)
    return bad_reply(
        f"The reply is not in the provider's format ({detail}){f': {sample}' if sample else '.'}"
    )


def _network_error(error: BaseException) -> ModelError:
    if isinstance(error, TimeoutError):
        unsent = ModelError("No connection was made within connectTimeout.", "timeout", retryable=True)
        unsent.cost = 0.0
        return unsent
    said = re.sub(r"//[^/@\s]+@", "//", str(error))  # A proxy's URL may hold a password.
    said = re.sub(r" ssl:(default|True|<.*?>)", "", said) or type(error).__name__
    untrusted = isinstance(error, ssl.SSLCertVerificationError) or "CERTIFICATE_VERIFY_FAILED" in said
    advice = " To trust another authority, set SSL_CERT_FILE." if untrusted else ""
    return ModelError(f"The connection failed: {said}{advice}", "connection", retryable=not untrusted)
