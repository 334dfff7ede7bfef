"""What hooks cost, against Python's own start-up. It fails if one with nothing to do is above its limit."""

import json
import statistics
import subprocess
import sys
import time

from _rig import Node, answer_help, report, scratch

from agent_comm import Client

ROUNDS = 40
BASELINE = 'python -c "import sqlite3, json"'
# Each round is one turn of a window: the hook's event, its agent, and its limit in times the baseline
TURN = {
    "hook prompt, which records that a turn starts": ("prompt", "auto", None),
    "hook tool --agent auto, nothing changed": ("tool", "auto", 1.5),
    "hook tool --agent NAME, nothing changed": ("tool", "codex-shop", 1.5),
    "hook ask, which records a prompt while away is off": ("ask", "auto", None),
    "hook stop, which records that a turn ends": ("stop", "auto", None),
    "hook stop, nothing changed": ("stop", "auto", 3.0),
}


def main() -> None:
    answer_help(__doc__)
    with scratch() as folder:
        node = Node(folder / "home")
        given = json.dumps({"session_id": "bench", "cwd": str(folder / "shop"), "tool_response": "x" * 10_000}).encode()

        def hook(event: str, agent: str = "auto") -> list[str]:
            return [*node.command, "hook", event, "--client", "codex", "--agent", agent]

        # A spool in use: a window's agent that has read its mail, and another agent that has not.
        with Client("ana", node.home) as ana, Client("codex-shop", node.home) as reader:
            subprocess.run(hook("start"), input=given, check=True, stdout=subprocess.DEVNULL)
            ana.send_many([{"to": to, "body": "x" * 1024} for to in ("ana", "codex-shop") for _ in range(1000)])
            reader.ack(*(message.id for message in reader.poll(limit=1000)))
            commands = {BASELINE: [sys.executable, "-c", "import sqlite3, json"]}
            commands |= {what: hook(event, agent) for what, (event, agent, _) in TURN.items()}
            times: dict[str, list[float]] = {what: [] for what in commands}
            # Taking turns spreads any other load over all alike.
            for _ in range(ROUNDS):
                for what, command in commands.items():
                    started = time.perf_counter()
                    done = subprocess.run(command, input=given, capture_output=True, check=True)
                    times[what].append(time.perf_counter() - started)
                    if done.stdout or done.stderr:
                        raise SystemExit(f"{what} was not silent: {done.stdout + done.stderr!r}")
            ana.send("codex-shop", "now there is mail", priority="high")
            for event in ("tool", "stop"):
                if b"comm_poll" not in subprocess.run(hook(event), input=given, capture_output=True).stdout:
                    raise SystemExit(f"The {event} hook that was timed does not notice mail.")
    medians = {what: statistics.median(seconds) for what, seconds in times.items()}
    for what, seconds in medians.items():
        report(f"{what}, median of {ROUNDS}", f"{seconds * 1000:.1f} ms ({seconds / medians[BASELINE]:.2f}x)")
    for what, (_, _, limit) in TURN.items():
        if limit and medians[what] > limit * medians[BASELINE]:
            raise SystemExit(f"{what}: more than {limit:g} times Python's start-up.")


if __name__ == "__main__":
    main()
