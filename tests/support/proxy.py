"""An HTTP proxy on loopback in front of one of the test's own relays, which records and may tamper."""

import contextlib
import http.client
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Packet:
    first: object  # a request's path, or a response's status
    headers: dict
    body: bytes
    method: str = "POST"


class Proxy:
    def __init__(self, node, prefix="", tls=None):
        self.node = node
        self.prefix = prefix
        self.seen = []
        self.handle = self.forward
        """From a request to its response, or to None to hang up."""
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self._server.handle_error = lambda *_: None
        self._server.block_on_close = False
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https://localhost' if tls else 'http://127.0.0.1'}:{self._server.server_port}{prefix}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def forward(self, request):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.node.port, timeout=60)) as connection:
            headers = {name: value for name, value in request.headers.items() if name not in ("host", "content-length")}
            connection.request(request.method, request.first, request.body, {**headers, "host": "changed.example"})
            reply = connection.getresponse()
            return Packet(reply.status, {name.lower(): value for name, value in reply.getheaders()}, reply.read())

    def _handler(self):
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                headers = {name.lower(): value for name, value in self.headers.items()}
                assert self.path.startswith(proxy.prefix)
                body = self.rfile.read(int(headers.get("content-length", 0)))
                request = Packet(self.path.removeprefix(proxy.prefix), headers, body, self.command)
                pair = [request, None]
                proxy.seen.append(pair)
                if response := proxy.handle(request):
                    pair[1] = response
                    self.send_response_only(response.first)
                    for name, value in {**response.headers, "content-length": len(response.body)}.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(response.body)

            do_GET = do_POST

            def log_message(self, *_):
                pass

        return Handler
