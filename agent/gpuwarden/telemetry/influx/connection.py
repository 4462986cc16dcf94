"""One write to InfluxDB. No text of an exception leaves here, since it may hold the token.

The two imports that look unused would otherwise happen at the first write, on the event loop.
"""

import asyncio
import base64
import encodings.idna  # noqa: F401
import gzip
import os
import socket
import ssl
import time
from collections.abc import Mapping, Sequence
from typing import Any

import aiohttp
import influxdb_client._async.api_client  # noqa: F401
from influxdb_client.client.influxdb_client_async import InfluxDBClientAsync

from gpuwarden.config.sections import InfluxSettings
from gpuwarden.host.worker import Worker
from gpuwarden.telemetry.influx.answers import Answer, Outage, interpret, lacks_route

_LONGEST_ANSWER_BYTES = 64 << 10


class Connection:
    def __init__(self, settings: InfluxSettings) -> None:
        assert settings.url
        self._settings, self._url = settings, settings.url
        self._thread = Worker("influx")
        self._client: Any = None
        self._found_v1 = False

    async def write(self, lines: Sequence[bytes]) -> Answer:
        try:
            async with asyncio.timeout(self._settings.timeout_seconds):
                answer = await self._write(lines)
        except Exception as error:
            answer = self._explain(error)
        if isinstance(answer, Outage):
            # What comes back may be a newer server, or have a new certificate authority.
            self._found_v1 = False
            await self._disconnect()
        return answer

    async def close(self) -> None:
        self._thread.stop()
        await self._disconnect()

    async def _write(self, lines: Sequence[bytes]) -> Answer:
        settings = self._settings
        prepared = await self._thread.submit(lambda: self._prepare(lines))
        if isinstance(prepared, Outage):
            return prepared
        token, body, trust = prepared
        if trust:
            self._client = InfluxDBClientAsync(
                self._url,
                timeout=aiohttp.ClientTimeout(),
                ssl_context=trust,
                allow_redirects=False,
                client_session_kwargs={
                    "auto_decompress": False,
                    "cookie_jar": aiohttp.DummyCookieJar(),
                },
            )
        use_v1 = settings.api == "v1" or self._found_v1
        status, headers, answer = await self._post(use_v1, token, body)
        if settings.api == "auto" and not use_v1 and lacks_route(status, answer):
            self._found_v1 = True
            status, headers, answer = await self._post(True, token, body)
        return interpret(
            status, headers, answer, bucket=settings.bucket, token=token, now=time.time()
        )

    def _prepare(self, lines: Sequence[bytes]) -> tuple[str, bytes, ssl.SSLContext | None] | Outage:
        """All that is too slow for the event loop, where the client would do it."""
        try:
            token = self._settings.read_token()
        except Exception as error:
            return Outage("token file", f"needs its token ({_cause(error)}); check the token file")
        if not token.isprintable():
            return Outage("token text", "needs a token of one line of text; check the token file")
        try:
            trust = None if self._client else self._load_trust()
        except OSError as error:
            problem = f"needs the certificates in {self._settings.ca_file} ({_cause(error)})"
            return Outage("ca file", f"{problem}; check ca_file")
        return token, gzip.compress(b"\n".join(lines), compresslevel=6), trust

    def _load_trust(self) -> ssl.SSLContext:
        if self._url.lower().startswith("https:"):
            return ssl.create_default_context(cafile=self._settings.ca_file)
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    async def _post(
        self, use_v1: bool, token: str, body: bytes
    ) -> tuple[int, Mapping[str, str], bytes]:
        # Every version takes nanoseconds by default, but they spell that precision differently.
        if use_v1:
            database, _, policy = self._settings.bucket.partition("/")
            path, query = "/write", {"db": database, "rp": policy}
        else:
            path = "/api/v2/write"
            query = {"bucket": self._settings.bucket, "org": self._settings.org}
        headers = {
            "Content-Type": "text/plain; charset=utf-8",
            "Content-Encoding": "gzip",
            "Accept-Encoding": "identity",
        }
        if use_v1 and ":" in token:
            headers["Authorization"] = f"Basic {base64.b64encode(token.encode()).decode()}"
        elif token:
            headers["Authorization"] = f"Token {token}"
        # The client's own handling reads an answer of any size, and logs it at debug level.
        response = await self._client.api_client.call_api(
            path,
            "POST",
            query_params=[(name, value) for name, value in query.items() if value],
            header_params=headers,
            body=body,
            _preload_content=False,
        )
        async with response:
            try:
                answer = await response.content.readexactly(_LONGEST_ANSWER_BYTES)
            except asyncio.IncompleteReadError as short:
                answer = short.partial
            return response.status, response.headers, answer

    def _explain(self, error: Exception) -> Outage:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            problem = f"has a certificate that is not trusted ({_cause(error.certificate_error)})"
            return Outage("certificate", f"{problem}; check ca_file and the url's host name")
        if isinstance(error, aiohttp.ClientSSLError):
            return Outage("tls", "fails the TLS handshake; check whether the url should be http")
        if isinstance(error, TimeoutError):
            cause = f"no answer in {self._settings.timeout_seconds:g} s"
        else:
            cause = _cause(getattr(error, "os_error", error))
        return Outage("network", f"cannot be reached ({cause}); check the url, and that it runs")

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()


def _cause(error: Exception) -> str:
    if isinstance(error, ssl.SSLError):
        return str(getattr(error, "verify_message", None) or error.reason)
    if isinstance(error, socket.gaierror):
        return "its name does not resolve"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return type(error).__name__
