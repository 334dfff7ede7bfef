"""A command at a pseudo-terminal, as a person runs it."""

import contextlib
import os
import pty
import re
import select
import subprocess

from support import wait_until


class Terminal(contextlib.AbstractContextManager):
    def __init__(self, *command, env=None):
        self._keys, end = pty.openpty()
        self.process = subprocess.Popen(list(map(str, command)), stdin=end, stdout=end, stderr=end, env=env)
        os.close(end)
        self._shown, self._read_to = b"", 0

    @property
    def screen(self):
        # Linux raises once the command has closed its end.
        with contextlib.suppress(OSError):
            while select.select([self._keys], [], [], 0)[0] and (more := os.read(self._keys, 4096)):
                self._shown += more
        return self._shown.decode(errors="replace").replace("\r", "")

    def expect(self, pattern):
        """The next match on the screen."""

        def look():
            has_ended, found = self.process.poll() is not None, re.compile(pattern).search(self.screen, self._read_to)
            assert found or not has_ended, self.screen
            return found

        found = wait_until(look, 90)
        self._read_to = found.end()
        return found

    def answer(self, question, line):
        self.expect(question)
        os.write(self._keys, f"{line}\n".encode())

    def status(self):
        wait_until(lambda: self.screen and self.process.poll() is not None, 90)
        return self.process.returncode

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._keys)
