"""HTTP, with the traps of its library closed off in one place."""

import ipaddress
import os
import socket
import ssl
import string
from collections.abc import AsyncIterable, Mapping
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import quote, urlencode
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi
from aiohttp.http import HttpProcessingError
from yarl import URL

from committee.calls.errors import InputError
from committee.calls.model import Fault, Remedy

# Under the 5 s after which common servers drop an idle connection, so that we never write to a dead one.
_IDLE_SECONDS = 4
_CONNECT_SECONDS = 20


@dataclass(slots=True)
class Response:
    status: int
    headers: Mapping[str, str]
    body: bytes


class Connection:
    """A pool of connections to one server. The scheduler is the only limit on its size."""

    def __init__(self, base_url: str) -> None:
        try:
            url = URL(base_url)
            self._server = url.host_port_subcomponent or ""
            proxy = _proxy_for(url)
            secure = url.scheme == "https" or (proxy is not None and proxy.scheme == "https")
            tls = _tls_context() if secure else True
        except (OSError, ValueError) as error:
            advice = "Check the address, SSL_CERT_FILE and the proxy variables."
            raise InputError(
                "connection_settings", f"Cannot set up a connection ({error}). {advice}"
            ) from None
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, ssl=tls, keepalive_timeout=_IDLE_SECONDS, socket_factory=_keepalive_socket
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
            proxy=proxy,
            auto_decompress=False,  # so that the limit on bytes read is a limit on memory
        )

    async def exchange(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes | AsyncIterable[bytes] | None,
        most_bytes: int,
        into: IO[bytes] | None = None,
    ) -> Response | Fault:
        """The caller sets the deadline. The body of a success goes `into` a file, if one is given."""
        content = bytearray()
        try:
            async with self._session.request(
                method, url, headers=headers, data=body, allow_redirects=False
            ) as response:
                while chunk := await response.content.readany():
                    if into and 200 <= response.status < 300:
                        into.write(chunk)
                        continue
                    content += chunk
                    if len(content) > most_bytes:
                        message = f"{self._server} sent more than {most_bytes:,} bytes."
                        return Fault(Remedy.FAIL_CALL, "provider_response_limit", message)
        except (aiohttp.ClientError, HttpProcessingError, OSError, ValueError) as error:
            return self._fault(error)
        return Response(response.status, response.headers, bytes(content))

    async def aclose(self) -> None:
        await self._session.close()

    def _fault(self, error: Exception) -> Fault:
        reason: object
        if isinstance(error, aiohttp.ClientSSLError | aiohttp.ClientHttpProxyError):
            reason = error.status if isinstance(error, aiohttp.ClientHttpProxyError) else error
            message = f"No secure connection to {self._server} ({reason}). Check SSL_CERT_FILE and the proxy."
            return Fault(Remedy.STOP_RUN, "provider_unreachable", message, billed=False)
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            reason = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else "timed out"
            message = f"Cannot reach {self._server} ({reason}). Check the address, and that the server is up."
            return Fault(Remedy.RECONNECT, "provider_unreachable", message, billed=False)
        # The request may have arrived, so it may be billed.
        message = f"The connection to {self._server} broke ({_how_it_broke(error)})."
        return Fault(Remedy.RETRY, "provider_connection_closed", message)


def address(text: str, query: Mapping[str, str] | None = None) -> URL:
    """Its own query goes as it was written, since a gateway may have signed those very bytes."""
    base, _, own = text.partition("?")
    joined = "&".join(filter(None, [quote(own, safe=string.punctuation), urlencode(query or {})]))
    return URL(f"{URL(base)}?{joined}", encoded=True) if joined else URL(base)


def _how_it_broke(error: Exception) -> str:
    """Not in the parser's words: they quote the reply, which may echo the key."""
    match error:
        case aiohttp.ServerDisconnectedError():
            return "the server hung up"
        case aiohttp.ClientPayloadError():
            return "the reply was cut short"
        case aiohttp.ClientResponseError() | HttpProcessingError():
            return "the reply is not HTTP"
        case OSError(errno=int(number)):
            return os.strerror(number) if not isinstance(error, ssl.SSLError) else "TLS failed"
    return type(error).__name__


def _tls_context() -> ssl.SSLContext:
    """Python on macOS has no certificates of its own, so the default is certifi's."""
    if file := os.environ.get("SSL_CERT_FILE"):
        return ssl.create_default_context(cafile=file)
    if folder := os.environ.get("SSL_CERT_DIR"):
        return ssl.create_default_context(capath=folder)
    return ssl.create_default_context(cafile=certifi.where())


def _keepalive_socket(address: Any) -> socket.socket:
    """A model can think in silence for longer than a NAT remembers an idle connection."""
    family, kind, protocol, *_ = address
    connection = socket.socket(family, kind, protocol)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):  # by platform
        if option := getattr(socket, name, None):
            connection.setsockopt(socket.IPPROTO_TCP, option, 30)
    return connection


def _proxy_for(url: URL) -> URL | None:
    """The environment's proxy, but never for loopback: it would be handed the key for nothing."""
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or is_loopback(url.host or "") or proxy_bypass(url.host_port_subcomponent or ""):
        return None
    url = URL(proxy if "://" in proxy else f"http://{proxy}")
    if url.scheme not in ("http", "https"):
        raise ValueError(f"{url.scheme.upper()} proxies are not supported")
    return url


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified
