"""The command that checks a node."""

from dataclasses import asdict, replace

import typer

from agent_comm.cli import output
from agent_comm.cli.context import the_home


def doctor() -> None:
    """Check this node, and give the remedy for each fault. It changes nothing, and exits 1 after a failure."""
    from agent_comm.doctor import run
    from agent_comm.doctor.findings import count

    home, found = the_home(), []
    for check, plain in run.all_checks(home):
        remedy = plain.remedy and output.advised(plain.remedy)
        finding = replace(plain, message=output.advised(plain.message), remedy=remedy)
        found.append({"check": check, **asdict(finding)})
        if not output.as_json():
            level = finding.level.upper() if finding.level == "failure" else finding.level
            print(f"{level:8} {check:8} {output.line(finding.message)}", flush=True)
            if finding.remedy:
                print(f"{'':17} -> {output.line(finding.remedy)}", flush=True)
    levels = [finding["level"] for finding in found]
    summary = f"{count(levels.count('failure'), 'failure')}, {count(levels.count('warning'), 'warning')}."
    outcome = {"success": False, "error": "unhealthy", "message": summary} if "failure" in levels else {"success": True}
    output.result({**outcome, "home": str(home.path), "findings": found}, summary)
    raise typer.Exit(int("failure" in levels))
