"""The command that runs the demonstration."""

from agent_comm.cli import output


def demo() -> None:
    """Pair two throw-away nodes on loopback and watch them talk, one going offline on the way."""
    from agent_comm.demo import run

    steps: list[str] = []
    run(steps.append if output.as_json() else lambda step: print(output.text(step), flush=True))
    if output.as_json():
        output.json({"success": True, "steps": [step.strip() for step in steps]})
