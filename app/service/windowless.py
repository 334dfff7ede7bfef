"""What a Windows task starts: `pythonw -m agent_comm.service.windowless LOG FOLDER ARGUMENT...`

pythonw has no console and a task cannot redirect output, so this gives the command line a log to write to.
"""

import os
import re
import sys


def pack(word: str) -> str:
    """Encodes a word to stand between quotes. Task Scheduler expands %NAME% and $(Arg0), with no escape for either."""
    return re.sub(r'[\^%$"]|\\$', lambda match: f"^{ord(match[0]):02x}", word)


def unpack(word: str) -> str:
    return re.sub(r"\^([0-9a-f]{2})", lambda match: chr(int(match[1], 16)), word)


def main() -> int:
    log, folder, *arguments = map(unpack, sys.argv[1:])
    # It stays open for the traceback of a crash.
    sys.stdout = sys.stderr = open(log, "a", 1, encoding="utf-8")  # noqa: SIM115
    if folder:
        os.chdir(folder)
    from agent_comm.cli.main import run

    return run(arguments)


if __name__ == "__main__":
    sys.exit(main())
