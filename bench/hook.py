"""What a hook costs on a turn with no mail waiting, against Python's own start-up. It fails above 3 times that."""

import json
import statistics
import subprocess
import sys
import time

from _rig import Node, report, scratch

from agent_comm import Client

ROUNDS = 40
MOST = 3.0


def main() -> None:
    with scratch() as folder:
        node = Node(folder / "home")
        # A spool in use: a window's agent that has read its mail, and another agent that has not.
        with Client("ana", node.home) as ana, Client("codex-shop", node.home) as reader:
            thread = json.dumps({"session_id": "bench", "cwd": str(folder / "shop")}).encode()
            start = [*node.command, "hook", "start", "--client", "codex"]
            subprocess.run(start, input=thread, check=True, stdout=subprocess.DEVNULL)
            ana.send_many([{"to": to, "body": "x" * 1024} for to in ("ana", "codex-shop") for _ in range(1000)])
            reader.ack(*(message.id for message in reader.poll(limit=1000)))
            stop = [*node.command, "hook", "stop", "--client", "codex", "--agent"]
            commands = {
                'python -c "import sqlite3, json"': [sys.executable, "-c", "import sqlite3, json"],
                "hook stop --agent auto, no mail": [*stop, "auto"],
                "hook stop --agent NAME, no mail": [*stop, "codex-shop"],
            }
            times: dict[str, list[float]] = {what: [] for what in commands}
            # Taking turns spreads any other load over all alike.
            for _ in range(ROUNDS):
                for what, command in commands.items():
                    started = time.perf_counter()
                    done = subprocess.run(command, input=thread, capture_output=True, check=True)
                    times[what].append(time.perf_counter() - started)
                    if done.stdout or done.stderr:
                        raise SystemExit(f"{what} was not silent: {done.stdout + done.stderr!r}")
            ana.send("codex-shop", "now there is mail")
            if b"comm_poll" not in subprocess.run([*stop, "auto"], input=thread, capture_output=True).stdout:
                raise SystemExit("The hook that was timed does not notice mail.")
    medians = {what: statistics.median(seconds) for what, seconds in times.items()}
    baseline = next(iter(medians.values()))
    for what, seconds in medians.items():
        report(f"{what}, median of {ROUNDS}", f"{seconds * 1000:.1f} ms ({seconds / baseline:.2f}x)")
    if max(medians.values()) > MOST * baseline:
        raise SystemExit(f"A hook took more than {MOST:g} times Python's start-up.")


if __name__ == "__main__":
    main()
