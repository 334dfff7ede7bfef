"""The same as `agent-comm mcp`."""

import sys

from agent_comm.cli.main import run


def main() -> None:
    sys.exit(run(["mcp", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
