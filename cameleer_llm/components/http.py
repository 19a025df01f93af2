"""http: and https: call a back end. Options that are not the component's own go into the query."""

import base64
import difflib
import hashlib
import io
import re
from functools import lru_cache
from typing import Annotated, Literal
from urllib.parse import quote, unquote_plus

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from cameleer_llm.components import wire
from cameleer_llm.components.http_spans import client_span
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Duration, Options, Secret, declared, plain_name
from cameleer_llm.core.tracing import traced
from cameleer_llm.core.uri import FLAG
from cameleer_llm.engine import Component, Endpoint, Exchange
from cameleer_llm.engine.addresses import quote_path
from cameleer_llm.engine.errors import BodyTooLarge, RouteError, refusal
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.values import MAX_BODY_BYTES, name_matcher, to_text
from cameleer_llm.providers.transport.environment import ca_locations, proxy_for, tls_context

MAX_CONNECTIONS = 1000
Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"]
_READS = ("GET", "HEAD", "OPTIONS")
_URL_PUNCTUATION = "/%:@!$&'()*+,;=?"
# Camel's options that are missing here. In the query they would do nothing, or give away a secret.
_UNSUPPORTED = re.compile(
    r"(proxy(Auth|Host|Port)|oauth2[A-Z]|httpClient|sslContext|x509|auth(Domain|Host|MethodPriority)"
    r"|cookie(Handler|Store|Management)|multipartUpload|hostnameVerifi|httpActivity|httpConfigur).*"
    r"|allowJavaSerializedObject|authCachingDisabled|automaticRetriesDisabled|bridgeErrorHandler"
    r"|clearExpiredCookies|clientBuilder|clientConnectionManager|connection(Close|RequestTimeout|sPerRoute)"
    r"|connectionStateDisabled|connectionTimeToLive|contentCompressionDisabled|contentTypeCharsetEnabled"
    r"|copyHeaders|customHostHeader|defaultUserAgentDisabled|deserializationFilter|disableStreamCache"
    r"|headerFilterStrategy|httpBinding|httpContext|ignoreResponseBody|lazyStartProducer|logHttpActivity"
    r"|mapHttpMessage(Body|Headers|FormUrlEncodedBody)|maxTotalConnections|muteException|nonProxyHosts"
    r"|preserveHostHeader|redirectHandlingDisabled|responsePayloadStreamingThreshold|socketTimeout"
    r"|transferException|useGlobalSslContextParameters|userAgent|useSystemProperties"
)


class HttpOptions(Options, frozen=True):
    http_method: Annotated[
        Method | None, "Else CamelHttpMethod; else POST with a body and no query, or GET."
    ] = None
    throw_exception_on_failure: Annotated[bool, "Any other status fails the step."] = True
    ok_status_code_range: Annotated[tuple[str, ...], "The statuses that succeed."] = ("200-299",)
    bridge_endpoint: Annotated[bool, "Pass on the caller's method, path and query."] = False
    forward_headers: Annotated[
        tuple[str, ...], "Patterns for a caller's or back end's headers to pass on."
    ] = ()
    skip_request_headers: Annotated[bool, "Send none of the route's own headers."] = False
    skip_response_headers: Annotated[bool, "Keep none of the reply's headers."] = False
    skip_control_headers: Annotated[bool, "Ignore CamelHttpUri, CamelHttpPath and CamelHttpQuery."] = False
    get_with_body: Annotated[bool, "Send the body with GET."] = False
    delete_with_body: Annotated[bool, "Send the body with DELETE."] = False
    follow_redirects: Annotated[bool, "Follow up to ten redirects."] = False
    connect_timeout: Annotated[Duration, "For connecting."] = Duration(180)
    response_timeout: Annotated[Duration, "For the whole call."] = Duration(180)
    so_timeout: Annotated[Duration | None, "For each read."] = None
    auth_method: Annotated[Literal["Basic", "Bearer"] | None, "Follows from the three below."] = None
    auth_username: Annotated[str | None, "For Basic authentication."] = None
    auth_password: Annotated[Secret, "Likewise."] = Secret()
    auth_bearer_token: Annotated[Secret | None, "For Bearer authentication."] = None
    authentication_preemptive: Annotated[bool, "Credentials always go with the first request."] = True


def _session(engine: Engine) -> aiohttp.ClientSession:
    # Without a jar: one caller's cookies must not go out with another's request.
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=MAX_CONNECTIONS), cookie_jar=aiohttp.DummyCookieJar()
    )
    engine.on_stop(session.close)
    return session


def _split_options(endpoint: Endpoint) -> tuple[HttpOptions, str]:
    """The component's options, and the query that the rest make."""
    known, own, query = declared(HttpOptions), {}, []
    for name, value in endpoint.uri.options.items():
        if _UNSUPPORTED.fullmatch(re.sub(r"-(.)", lambda letter: letter[1].upper(), name)):
            raise ConfigError(f"Camel's http option '{name}' is not supported.")
        if "${" in name + value and not endpoint.is_dynamic:
            raise ConfigError(f"The option '{name}' has ${{...}}, which 'to' does not fill in. Use toD.")
        if plain_name(name) in known and value == FLAG:
            raise ConfigError(f"The option '{name}' needs a value.")
        if plain_name(name) in known:
            own[name] = value
        elif nearest := difflib.get_close_matches(plain_name(name), known, n=1, cutoff=0.9):
            hint = "If it is meant for the query, put it in the header CamelHttpQuery."
            raise ConfigError(f"Unknown option '{name}'. Did you mean '{known[nearest[0]].uri_name}'? {hint}")
        else:
            query.append(quote(name, "") + ("" if value == FLAG else f"={quote(value, '')}"))
    return endpoint.options(HttpOptions, own), "&".join(query)


def _bridged(own: str, callers: str) -> str:
    """The endpoint's parameters, and those of the caller's that have other names."""

    def name_of(parameter: str) -> str:
        return unquote_plus(parameter.partition("=")[0]).lower()

    taken = set(map(name_of, own.split("&")))
    return "&".join(filter(None, [own, *(each for each in callers.split("&") if name_of(each) not in taken)]))


def _kept_to_origin(url: URL, headers: CIMultiDict[str]) -> aiohttp.ClientMiddlewareType:
    """Any of a route's headers may be a secret, so a redirect takes none of them to another origin."""

    async def strip(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if request.url.origin() != url.origin():
            for name in headers:
                if name.lower() not in ("accept", "content-type"):
                    request.headers.popall(name, None)
        return await send(request)

    return strip


@lru_cache(maxsize=16)  # A `toD` makes many endpoints, and this set would be most of each.
def _statuses(ranges: tuple[str, ...]) -> set[int]:
    bounds = [re.fullmatch(r"(\d{3})(?:-(\d{3}))?", each) for each in ranges]
    if not all(bounds):
        raise ConfigError("Write okStatusCodeRange as 200-299, or as 200,204-206.")
    return {status for each in bounds if each for status in range(int(each[1]), int(each[2] or each[1]) + 1)}


def _parse(address: str) -> URL | None:
    try:
        url = URL(address)
        if url.host and url.port and url.scheme in ("http", "https"):
            return url
    except ValueError:
        pass
    return None


class HttpProducer:
    def __init__(self, endpoint: Endpoint) -> None:
        self._engine = endpoint.engine
        self._options, query = _split_options(endpoint)
        options, path = self._options, endpoint.required_path("http://host/path")
        url = _parse(path if re.match(r"https?://", path) else f"{endpoint.uri.scheme}://{path}")
        if url is None:
            raise ConfigError("This is not a URL. Write http://host:port/path.")
        self._url = url
        self._query = "&".join(filter(None, [self._url.raw_query_string, query]))
        self._succeeds = _statuses(options.ok_status_code_range)
        self._is_forwarded = name_matcher(options.forward_headers)
        self._timeout = aiohttp.ClientTimeout(
            total=options.response_timeout or None,
            sock_connect=options.connect_timeout or None,
            sock_read=options.so_timeout or None,
        )
        self._proxy = proxy_for(str(url))
        self._authorization = options.auth_bearer_token and f"Bearer {options.auth_bearer_token}"
        if options.auth_username:
            pair = f"{options.auth_username}:{options.auth_password}"
            self._authorization = f"Basic {base64.b64encode(pair.encode()).decode()}"

    def _control(self, exchange: Exchange, name: str) -> str:
        """A CamelHttp* header. The caller's own steer nothing, unless the endpoint is a bridge."""
        is_heeded = exchange.is_own(name) or self._options.bridge_endpoint
        is_skipped = self._options.skip_control_headers and name != "CamelHttpMethod"
        return to_text(exchange.headers.get(name)) if is_heeded and not is_skipped else ""

    def _target(self, exchange: Exchange) -> URL:
        url, query = self._url, self._query
        if not self._options.bridge_endpoint and (other := self._control(exchange, "CamelHttpUri")):
            if (parsed := _parse(other)) is None:
                raise refusal("set CamelHttpUri to something other than a URL")
            url, query = parsed, parsed.raw_query_string or query
        path = url.raw_path
        if below := self._control(exchange, "CamelHttpPath"):
            path = f"{path.rstrip('/')}/{quote_path(below.lstrip('/'))}"
        given = quote(self._control(exchange, "CamelHttpQuery"), _URL_PUNCTUATION)
        query = _bridged(query, given) if self._options.bridge_endpoint else given or query
        return URL.build(
            scheme=url.scheme, authority=url.raw_authority, path=path, query_string=query, encoded=True
        )

    def _headers(self, exchange: Exchange, method: str, url: URL) -> CIMultiDict[str]:
        sends_own = not self._options.skip_request_headers
        lines = wire.outgoing(
            exchange, lambda name: (sends_own and exchange.is_own(name)) or self._is_forwarded(name)
        )
        headers = CIMultiDict(lines)
        if self._authorization and url.origin() == self._url.origin():
            headers["Authorization"] = self._authorization
        if method not in _READS and (write := exchange.next_write()):
            digest = hashlib.sha256(f"{write} {method} {url.origin()}{url.raw_path}".encode())
            headers.setdefault("Idempotency-Key", digest.hexdigest()[:32])
        return headers

    async def __call__(self, exchange: Exchange) -> None:
        options, body, url = self._options, await exchange.read_body(), self._target(exchange)
        method = options.http_method or self._control(exchange, "CamelHttpMethod").upper()
        method = method or ("GET" if url.raw_query_string or body is None else "POST")
        headers, payload = self._headers(exchange, method, url), None
        with_body = {"GET": options.get_with_body, "DELETE": options.delete_with_body, "HEAD": False}
        if body is not None and with_body.get(method, True):
            payload = wire.encoded(body, exchange)
            headers["Content-Type"] = wire.content_type(exchange, payload)
        if method not in _READS:
            await exchange.begin_effect()
        shown = f"{url.origin()}{url.raw_path}"  # The query may hold a key.
        response, content = await self._request(method, url, headers, payload, shown)
        reply = wire.decoded(content, response.headers.get("Content-Type", ""))
        # The body has been decompressed.
        received = wire.incoming(
            item for item in response.headers.items() if item[0].lower() != "content-encoding"
        )
        if options.throw_exception_on_failure and response.status not in self._succeeds:
            raise RouteError(
                "HttpOperationFailedException",
                f"HTTP operation failed invoking {shown} with statusCode: {response.status}",
                status=502,
                statusCode=response.status,
                statusText=response.reason,
                responseBody=to_text(reply),
                responseHeaders=received,
                uri=shown,
            )
        exchange.body, exchange.received_body = reply, content
        for name in ("Content-Type", "CamelHttpResponseCode", "CamelHttpResponseText"):
            exchange.headers.pop(name, None)  # They were about the body that has just been replaced.
        exchange.receive(
            item
            for item in received.items()
            if not options.skip_response_headers or item[0].lower() == "content-type"
        )
        exchange.receive(
            [("CamelHttpResponseCode", response.status), ("CamelHttpResponseText", response.reason)]
        )

    @traced(client_span)
    async def _request(
        self, method: str, url: URL, headers: CIMultiDict[str], payload: bytes | None, shown: str
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        try:
            async with self._engine.shared(_session).request(
                method,
                url,
                data=io.BytesIO(payload) if payload and len(payload) > 2**20 else payload,
                headers=headers,
                timeout=self._timeout,
                proxy=self._proxy if url.origin() == self._url.origin() else proxy_for(str(url)),
                ssl=tls_context(ca_locations(), ("http/1.1",)) if url.scheme == "https" else True,
                allow_redirects=self._options.follow_redirects,
                middlewares=[_kept_to_origin(url, headers)] if self._options.follow_redirects else None,
            ) as response:
                content = bytearray()
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > MAX_BODY_BYTES:
                        raise BodyTooLarge(f"The reply of {shown}", MAX_BODY_BYTES)
                return response, bytes(content)
        except TimeoutError:
            raise RouteError(
                "SocketTimeoutException", f"{shown} did not answer in time.", status=504
            ) from None
        except aiohttp.ClientConnectorError as error:
            is_unknown = isinstance(error, aiohttp.ClientConnectorDNSError)
            kind = "UnknownHostException" if is_unknown else "ConnectException"
            raise RouteError(kind, f"Cannot connect to {shown}: {error.os_error}", status=502) from None
        except (aiohttp.ClientError, OSError) as error:
            raise RouteError(
                "SocketException", f"The call to {shown} broke off: {type(error).__name__}", status=502
            ) from None


component = Component(producer=HttpProducer, path="httpUri", options=HttpOptions, read_only=True)
