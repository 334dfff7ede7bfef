"""A real nginx on loopback, as a reverse proxy. Only its paths are set: every limit and timeout is its default."""

import contextlib
import os
import re
import shutil
import socket
import subprocess

import pytest
from _nats import free_ports

from support import wait_until

PROGRAM = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")

_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log access.log;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass http://127.0.0.1:{behind}; }}
    }}
}}
"""


class Nginx:
    def __init__(self, folder, node):
        """In front of a node whose relay has yet to start. It chooses that relay's port."""
        if PROGRAM is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("nginx is not installed")
        folder.mkdir()
        self.port, node.port = free_ports(2)
        self._folder = folder
        (folder / "nginx.conf").write_text(_CONFIG.format(port=self.port, behind=node.port))
        self._process = subprocess.Popen([PROGRAM, "-p", folder, "-c", "nginx.conf", "-e", "error.log"], env={})
        wait_until(lambda: self._is_listening() or self._process.poll() is not None)
        assert self._process.poll() is None, (folder / "error.log").read_text()

    def _is_listening(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def close(self):
        self._process.kill()
        self._process.wait()

    def statuses(self):
        """The HTTP status of each request so far."""
        return [int(status) for status in re.findall(r'HTTP/1\.\d" (\d+)', (self._folder / "access.log").read_text())]
