"""`mapgen serve`: the socket, and serving on it until a signal comes."""

import errno
import ipaddress
import logging
import os
import socket
from functools import partial
from pathlib import Path

from mapgen.config.recipe import Recipe
from mapgen.config.service import PREFIX, read_service_settings
from mapgen.errors import InputError
from mapgen.memory import keep_freed_memory
from mapgen.progress import on_cancel
from mapgen.signals import on_stop_signals

log = logging.getLogger(__name__)


def serve_map(
    folder: Path | None,
    recipe: Recipe,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    allow_unauthenticated: bool = False,
    review: bool = False,
) -> None:
    """Serve until a signal or a cancel, then finish the requests in flight. Port 0 takes a free one."""
    if review and folder is None:
        raise InputError(
            "--review needs a finished map. Make one with `mapgen predict`, and give its folder."
        )
    if review and folder and folder.is_dir() and not os.access(folder, os.W_OK):
        raise InputError(f"--review keeps its decisions in {folder}, which is read-only. Review a copy.")
    settings = read_service_settings()
    family, address = _resolve(host)
    if not (settings.token or allow_unauthenticated or ipaddress.ip_address(address).is_loopback):
        raise InputError(
            f"Anyone who can reach {host} could use the service. "
            f"Set {PREFIX}TOKEN, or give --allow-unauthenticated."
        )
    with _listen(family, address, port) as listener:
        # These load torch, which a refusal above need not wait for.
        from mapgen.batch.threads import use_one_core
        from mapgen.service.http_server import HttpServer
        from mapgen.service.state import open_service

        keep_freed_memory()
        use_one_core()
        server = HttpServer(open_service(folder, recipe, settings, review=review))
        # uvicorn raises a signal again once it has shut down, which would make a clean stop look like a kill.
        with on_stop_signals(server.handle_exit), on_cancel(partial(setattr, server, "should_exit", True)):
            shown = f"[{address}]" if family == socket.AF_INET6 else address
            log.info("Serving on http://%s:%d. Stop it with Ctrl-C.", shown, listener.getsockname()[1])
            server.run([listener])


def _resolve(host: str) -> tuple[socket.AddressFamily, str]:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host {host!r} is not an address. Give one such as 127.0.0.1.") from error
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, str(address[0])


def _listen(family: socket.AddressFamily, address: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputError(f"--port {port} is not a port. Give one from 0 to 65535.")
    try:
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        cause = "another program has it" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        raise InputError(
            f"Cannot listen on port {port} of {address}: {cause}. Choose another with --port or --host."
        ) from error
    # asyncio leaves this off for a socket that it did not make, and a small reply would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
