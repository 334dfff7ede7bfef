"""A notification service on loopback, which Apprise reaches as json:// and a test can break."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import wait_until

SECRET = "s3cr3t-path"


class Service:
    """Answers each POST with `status`. With None for that, it never answers."""

    def __init__(self, status=200, *, listening=True, bound=None):
        """`bound` is a socket to use, such as one in another network namespace."""
        self.status = status
        self.requests = []
        """The headers of every request."""
        self.received = []
        """The JSON of those that it accepted."""
        self._closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler(), bind_and_activate=False)
        if bound:
            self._server.socket.close()
            self._server.socket = bound
        else:
            self._server.socket.bind(("127.0.0.1", 0))
        self.port = self._server.socket.getsockname()[1]
        self.url = f"json://127.0.0.1:{self.port}/{SECRET}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True)
        if listening:
            self.listen()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closing.set()
        if self._thread.is_alive():
            self._server.shutdown()
        self._server.server_close()

    def listen(self):
        """Until this is called, the port is ours but refuses connections."""
        self._server.socket.listen(socket.SOMAXCONN)
        self._thread.start()

    def notification(self, number=1):
        """Waits for the notification of this number, and returns it."""
        wait_until(lambda: len(self.received) >= number)
        return self.received[number - 1]

    def _handler(service):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = self.rfile.read(int(self.headers["Content-Length"])), service.status
                if status == 200:
                    service.received.append(json.loads(body))
                service.requests.append(self.headers)
                if status is None:
                    service._closing.wait()
                    return
                # As real services do, an error repeats what was asked for.
                self.send_response(status, self.path)
                self.end_headers()
                self.wfile.write(json.dumps({"path": self.path}).encode())

            def log_message(self, *_):
                pass

        return Handler
