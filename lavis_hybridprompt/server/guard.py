"""What a request must pass before its body is read: the right site, a place in the queue, a bounded size."""

import asyncio
import time
from collections.abc import Collection
from ipaddress import ip_address

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lavis_hybridprompt.server.limits import MB, Limits

_HEADERS = {
    # Swagger UI needs inline code. Our own page forbids that too, in its head.
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' data: blob:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """`hosts` are the names that it answers to besides this machine's own; None allows any."""

    def __init__(self, app: ASGIApp, limits: Limits, hosts: Collection[str] | None) -> None:
        self._app, self._limits = app, limits
        self._hosts = None if hosts is None else set(map(_host_name, hosts))
        self._admitted = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers, is_post = Headers(scope=scope), scope["method"] == "POST"
        try:
            self._check_host(headers)
            if is_post:
                _check_origin(headers)
                self._check_size(int(headers.get("content-length", 0)))
                self._check_room()
        except HTTPException as refusal:
            reply = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            await reply(scope, receive, send_with_headers)
            return
        self._admitted += is_post
        try:
            await self._app(scope, self._bounded(receive), send_with_headers)
        finally:
            self._admitted -= is_post

    def _check_host(self, headers: Headers) -> None:
        """A web site can point its own name at 127.0.0.1, and the browser then takes us for that site."""
        name = _host_name(headers.get("host", "localhost"))
        if self._hosts is not None and name not in self._hosts and not is_loopback(name):
            raise HTTPException(
                403, f"This server does not answer to the name '{name:.100}'. Add it with --allow-host."
            )

    def _check_size(self, size: int) -> None:
        if size > self._limits.upload_mb * MB:
            raise HTTPException(413, f"The upload is larger than the limit of {self._limits.upload_mb} MB.")

    def _check_room(self) -> None:
        if self._admitted >= self._limits.queue:
            raise HTTPException(503, "The server is busy. Try again in a moment.", {"Retry-After": "1"})

    def _bounded(self, receive: Receive) -> Receive:
        """Counts the body as it comes, since a request need not state its length."""
        size, uploading, seconds = 0, True, self._limits.upload_seconds
        deadline = time.monotonic() + seconds

        async def receive_within_limits() -> Message:
            nonlocal size, uploading
            try:
                message = await asyncio.wait_for(
                    receive(), deadline - time.monotonic() if uploading else None
                )
            except asyncio.TimeoutError:
                raise HTTPException(408, f"The upload took more than {seconds:g} seconds.") from None
            size, uploading = size + len(message.get("body", b"")), message.get("more_body", False)
            self._check_size(size)
            return message

        return receive_within_limits


def is_loopback(name: str) -> bool:
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def _host_name(host: str) -> str:
    """Without its port, or the brackets of an IPv6 address."""
    return (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]).lower()


def _check_origin(headers: Headers) -> None:
    """Any page may post a form anywhere, but the browser says whose it is. Programs send no origin."""
    origin = headers.get("origin")
    if origin is None or headers.get("sec-fetch-site") == "same-origin":  # a proxy may have changed Host
        return
    if origin.partition("://")[2].lower() != headers.get("host", "localhost").lower():
        raise HTTPException(403, "Pages of other sites may not use this server.")
