"""The command that runs the demonstration."""

from agent_comm.cli import output


def demo() -> None:
    """Watch throw-away nodes on loopback pair, talk, and hand a branch to a sleeping machine."""
    from agent_comm.demo.story import run

    steps: list[str] = []
    run(steps.append if output.as_json() else lambda step: print(output.text(step), flush=True))
    if output.as_json():
        output.json({"success": True, "steps": [step.strip() for step in steps]})
