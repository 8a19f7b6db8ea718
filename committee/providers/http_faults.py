"""What a failed exchange means: whether to try again, and whether it may be billed.

No message quotes an error's own text, which may echo a key.
"""

import os
import re
import ssl
from collections.abc import Iterator

import aiohttp
import httpx
from aiohttp.http import HttpProcessingError

from committee.calls.model import Fault, Remedy

# The aiohttp transport lets some errors through as they are.
NETWORK_ERRORS = (httpx.RequestError, aiohttp.ClientError, HttpProcessingError, OSError)
_NEVER_CONNECTED = (
    httpx.ConnectError,
    httpx.ConnectTimeout,
    httpx.PoolTimeout,
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
)


class SigningFailed(Exception):
    """The `auth` of the caller's client raised before the request was sent."""


def network_fault(error: BaseException, server: str) -> Fault:
    # That transport also says ConnectError for a connection that broke after the request was sent.
    if isinstance(error.__cause__, aiohttp.ClientError) and isinstance(error, httpx.RequestError):
        error = error.__cause__
    if reason := _why_not_secure(error):
        message = f"No secure connection to {server} ({reason}). Check SSL_CERT_FILE and the proxy."
        return Fault(Remedy.STOP_RUN, "provider_unreachable", message, billed=False)
    if isinstance(error, _NEVER_CONNECTED):
        failures = [one for one in _chain(error) if isinstance(one, OSError) and str(one)]
        timed_out = isinstance(error, httpx.TimeoutException | TimeoutError)
        reason = "timed out" if timed_out else str(failures[-1]) if failures else "no connection"
        message = f"Cannot reach {server} ({reason}). Check the address, and that the server is up."
        return Fault(Remedy.RECONNECT, "provider_unreachable", message, billed=False)
    # The request may have arrived, so it may be billed.
    message = f"The connection to {server} broke ({_how_it_broke(error)})."
    return Fault(Remedy.RETRY, "provider_connection_closed", message)


def client_fault(error: Exception, server: str) -> Fault:
    """For whatever the caller's client raised."""
    if isinstance(error, SigningFailed):  # a token service may be away for a while, as a provider may
        message = f"The auth of http_client raised {error} for a request to {server}. Check its credentials."
        return Fault(Remedy.RECONNECT, "provider_unreachable", message, billed=False)
    if isinstance(error, NETWORK_ERRORS) and not isinstance(error, httpx.LocalProtocolError):
        return network_fault(error, server)
    message = f"http_client raised {type(error).__name__} in a call to {server}. Check its hooks and headers."
    was_sent = not isinstance(error, httpx.LocalProtocolError)
    return Fault(Remedy.STOP_RUN, "http_client_failed", message, billed=was_sent)


def _why_not_secure(error: BaseException) -> str | None:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return str(error.status)
    if isinstance(error, httpx.ProxyError):
        return status[0] if (status := re.match(r"\d{3}", str(error))) else "the proxy refused"
    if isinstance(error, _NEVER_CONNECTED):
        # A server that hangs up in the handshake is away, and not untrusted.
        for one in _chain(error):
            if isinstance(one, ssl.SSLError) and not isinstance(one, aiohttp.ClientError):
                return None if isinstance(one, ssl.SSLEOFError | ssl.SSLWantReadError) else str(one)
    return None


def _how_it_broke(error: BaseException) -> str:
    match error:
        case aiohttp.ServerDisconnectedError():
            return "the server hung up"
        case aiohttp.ClientPayloadError():
            return "the reply was cut short"
        case aiohttp.ClientResponseError() | HttpProcessingError():
            return "the reply is not HTTP"
        case httpx.RemoteProtocolError():
            return "the reply was cut short, or is not HTTP"
        case OSError(errno=int(number)):
            return os.strerror(number) if not isinstance(error, ssl.SSLError) else "TLS failed"
    return type(error).__name__


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):  # a chain can be a circle
        if error:
            yield error
            error = error.__cause__ or error.__context__
