"""A SOCKS5 proxy on loopback. It knows a few made-up hosts, all of which are the test's own ports, and no others."""

import contextlib
import select
import socket
import socketserver
import threading

_UNREACHABLE = b"\5\4\0\1" + bytes(6)
_CONNECTED = b"\5\0\0\1" + bytes(6)


class Socks(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, hosts):
        """`hosts` gives the port on loopback for each name or address."""
        super().__init__(("127.0.0.1", 0), _Connection)
        self.hosts, self.asked, self.hangs_up = hosts, [], False
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def read(self, size):
        return self.request.recv(size, socket.MSG_WAITALL)

    def handle(self):
        with contextlib.suppress(OSError, IndexError):
            self.read(self.read(2)[1])
            if self.server.hangs_up:
                return
            self.request.sendall(b"\5\0")
            is_name = self.read(4)[3] == 3
            host = self.read(self.read(1)[0]).decode() if is_name else socket.inet_ntoa(self.read(4))
            self.read(2)
            self.server.asked.append(host)
            if host not in self.server.hosts:
                self.request.sendall(_UNREACHABLE)
                return
            with socket.create_connection(("127.0.0.1", self.server.hosts[host])) as target:
                self.request.sendall(_CONNECTED)
                other = {self.request: target, target: self.request}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[source].sendall(data)
