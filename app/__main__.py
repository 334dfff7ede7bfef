"""`agent-comm`, and `python -m agent_comm`."""

import gc
import sys


def main() -> None:
    arguments = sys.argv[1:]
    # A hook runs on every turn of an agent, and loading the command line would be most of its cost.
    if "hook" in arguments:
        from agent_comm.hooks.main import main as run_hook

        if (status := run_hook(arguments)) is not None:
            sys.exit(status)
    from agent_comm.cli.main import run

    status = run(arguments)
    # Everything has been closed by now, and a last search for garbage would take a tenth of a short command's time.
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    main()
