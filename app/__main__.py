"""`agent-comm`, and `python -m agent_comm`."""

import sys


def main() -> None:
    from agent_comm.cli.main import run

    sys.exit(run(sys.argv[1:]))


if __name__ == "__main__":
    main()
