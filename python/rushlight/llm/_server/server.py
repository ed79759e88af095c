"""The socket, and the life of the process around the routes."""

import os
import re
import socket
from types import FrameType

import uvicorn

from ..._errors import Error
from .._console import report
from .._model import Model
from .guard import Guard, is_loopback
from .routes import Routes

KEY_VARIABLE = "RUSHLIGHT_API_KEY"
# How long a client that does not read may delay the end.
_GRACE_SECONDS = 2


class _Uvicorn(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, routes: Routes, greeting: str) -> None:
        super().__init__(config)
        self._routes, self._greeting = routes, greeting

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._routes.start()
        await super().startup(sockets)
        report(self._greeting)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Otherwise uvicorn would wait for every answer to be finished.
        self._routes.stop()
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Uvicorn's own raises the signal again at the end, which would leave no exit status."""
        self.should_exit = True


class Server:
    """It takes its port at once, so that a wrong flag fails before any model is loaded."""

    def __init__(self, host: str, port: int, api_key: str | None, max_queue: int) -> None:
        if api_key is None:
            api_key = os.environ.get(KEY_VARIABLE) or None
        if api_key is not None and not re.fullmatch(r"[!-~]+", api_key):
            raise Error("the key must be printable ASCII without spaces, and not empty", "usage")
        self._host, self._port, self._api_key, self._max_queue = host, port, api_key, max_queue
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise Error(f"cannot find the host '{host}': {error}", "usage") from None
        # Where a name has both, clients are likelier to try IPv4.
        family, kind, protocol, _, address = min(found, key=lambda each: each[0])
        if not (api_key or is_loopback(str(address[0]))):
            raise Error(
                f"other machines could reach {host}, so it needs --api-key or {KEY_VARIABLE}",
                "usage",
            )
        try:
            self._socket = socket.socket(family, kind, protocol)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._socket.bind(address)
        except OSError as error:
            raise self._explain(error) from None

    def run(self, model: Model, name: str | None = None) -> None:
        """Serves the model under that name, or else its own, until Ctrl-C or SIGTERM."""
        with self._socket:
            routes = Routes(model, name or model.name, self._max_queue)
            try:
                self._socket.listen()
            except OSError as error:
                raise self._explain(error) from None
            config = uvicorn.Config(
                Guard(routes, self._host, self._api_key),
                interface="asgi3",
                lifespan="off",
                ws="none",
                # The guard reports faults. Uvicorn would quote URLs and messages, and so prompts.
                log_level="critical",
                access_log=False,
                proxy_headers=False,
                timeout_graceful_shutdown=_GRACE_SECONDS,
            )
            address, port = self._socket.getsockname()[:2]
            url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
            _Uvicorn(config, routes, f"Serving {routes.name} at {url}/v1").run([self._socket])

    def _explain(self, error: OSError) -> Error:
        return Error(f"cannot listen on port {self._port} of {self._host}: {error.strerror}")
