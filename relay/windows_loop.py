"""asyncio's event loop for Windows, made to survive connections that are reset.

As it comes, it closes a listening socket for good when a caller resets a connection that has not been accepted yet
(CPython issue 93821). The selector loop does not, but it holds only 512 sockets and starts no programs.
"""

import asyncio
import contextlib
import socket
import sys
from collections.abc import Coroutine
from typing import Any

assert sys.platform == "win32"

# ERROR_UNEXP_NET_ERR, ERROR_NETNAME_DELETED, ERROR_CONNECTION_ABORTED, WSAECONNABORTED, WSAECONNRESET, WSAENOTCONN
_CALLER_HAS_GONE = (59, 64, 1236, 10053, 10054, 10057)
# After any other failure to accept, such as a lack of memory
_PAUSE_SECONDS = 0.1


def run(main: Coroutine[Any, Any, None]) -> None:
    with asyncio.Runner(loop_factory=lambda: _Loop(_Proactor())) as runner:
        runner.run(main)


def _caller_has_gone(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.winerror in _CALLER_HAS_GONE


class _Proactor(asyncio.IocpProactor):
    def accept(self, listener: socket.socket) -> asyncio.Future[Any]:
        return asyncio.ensure_future(self._accept_next(listener))

    async def _accept_next(self, listener: socket.socket) -> Any:
        while True:
            try:
                return await super().accept(listener)
            except OSError as error:
                if listener.fileno() == -1:
                    raise
                await asyncio.sleep(0 if _caller_has_gone(error) else _PAUSE_SECONDS)


class _Socket(socket.socket):
    __slots__ = ()

    def shutdown(self, how: int) -> None:
        """A transport shuts its socket down before closing it. After a reset that fails, and it would stay open."""
        with contextlib.suppress(OSError):
            super().shutdown(how)


class _Loop(asyncio.ProactorEventLoop):
    def _make_socket_transport(self, sock: socket.socket, *arguments: Any, **options: Any) -> Any:
        # The proactor knows a socket by its object, so another object cannot take its place.
        if type(sock) is socket.socket:
            sock.__class__ = _Socket
        return super()._make_socket_transport(sock, *arguments, **options)  # type: ignore[misc]

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        """Each failed accept also fails a task of asyncio's own, with whose traceback anyone could fill the log."""
        if not ("future" in context and _caller_has_gone(context.get("exception"))):
            super().default_exception_handler(context)
