"""Posts spans to a collector."""

import asyncio
import ssl
from collections.abc import Sequence

import aiohttp

from mmclient import contract
from mmd.telemetry.encoding import encode
from mmd.telemetry.settings import Destination
from mmd.telemetry.spans import TracedSpan

_RETRYABLE_STATUSES = (429, 502, 503, 504)


class Transport:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._tls: ssl.SSLContext | None = None
        headers = {
            "Content-Type": "application/json" if destination.is_json else "application/x-protobuf",
            "User-Agent": f"mm/{contract.VERSION}",
            **({"Content-Encoding": "gzip"} if destination.gzip else {}),
        }
        self._session = aiohttp.ClientSession(
            headers=[*headers.items(), *destination.headers],
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=destination.timeout_seconds),
        )

    async def send(self, spans: Sequence[TracedSpan]) -> tuple[str, bool]:
        """Return why the spans were not taken, if they were not, and whether to try again."""
        destination = self._destination
        body = await asyncio.to_thread(encode, spans, destination)
        if not self._tls and any(_is_secure(url) for url in (destination.url, destination.proxy)):
            try:
                self._tls = await asyncio.to_thread(_tls_context, destination)
            except OSError as error:
                return f"a certificate or key cannot be loaded: {error.strerror}", False
        try:
            async with self._session.post(
                destination.url,
                data=body,
                proxy=destination.proxy,
                ssl=self._tls or True,
                allow_redirects=False,  # a redirect could take the headers anywhere
            ) as response:
                status = response.status
        except TimeoutError:
            return f"no answer within {destination.timeout_seconds:g} s", True
        except aiohttp.ClientSSLError:
            return "no secure connection; OTEL_EXPORTER_OTLP_CERTIFICATE names whom to trust", False
        except (aiohttp.ClientConnectionError, OSError):
            return "the connection failed", True
        except (aiohttp.ClientError, ValueError):  # their texts may quote a secret
            return "it does not take OTLP over HTTP at this address", False
        if status // 100 == 2:
            return "", False
        return f"it answered HTTP {status}", status in _RETRYABLE_STATUSES

    async def aclose(self) -> None:
        await self._session.close()


def _is_secure(url: str | None) -> bool:
    return url is not None and url.startswith("https:")


def _tls_context(destination: Destination) -> ssl.SSLContext:
    file, folder = destination.authorities
    context = ssl.create_default_context(cafile=file, capath=folder)
    certificate, key = destination.identity
    if certificate:
        context.load_cert_chain(certificate, key, password="")
    return context
