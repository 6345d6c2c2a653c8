"""The server's socket, and uvicorn on it."""

import socket

import uvicorn
from starlette.types import ASGIApp

from lavis_hybridprompt.errors import InputError


def listen(host: str, port: int) -> socket.socket:
    """Port 0 is any free one."""
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(f"Cannot listen on {host} port {port}: {cause}. Change --host or --port.") from None
    # asyncio sets this only on sockets of its own making. Without it, a reply may be held back for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: ASGIApp) -> uvicorn.Server:
    # Idle connections outlive those of clients and proxies, which might else send into one as it closes.
    config = uvicorn.Config(
        app, ws="none", lifespan="off", timeout_keep_alive=75, timeout_graceful_shutdown=30
    )
    return uvicorn.Server(config)
