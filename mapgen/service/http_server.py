"""uvicorn, with a shutdown that waits for the server's own work and not for slow clients."""

import asyncio
import socket

import uvicorn

from mapgen.service.app import create_app
from mapgen.service.receiving import SHUTDOWN_GRACE_S
from mapgen.service.state import Service


class HttpServer(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        # uvicorn's access log would show the tile token, so monitoring.py keeps its own.
        app = create_app(service)
        super().__init__(
            uvicorn.Config(app, log_config=None, log_level="warning", access_log=False, ws="none")
        )
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.receiver.close()
        stopping = asyncio.create_task(super().shutdown(sockets))
        while not stopping.done():
            was_idle = not any(queue.pending for queue in self._service.queues)
            await asyncio.wait([stopping], timeout=SHUTDOWN_GRACE_S)
            if was_idle:  # the connections that are left belong to clients that do not read their replies
                for connection in list(self.server_state.connections):
                    connection.transport.abort()
        await stopping
