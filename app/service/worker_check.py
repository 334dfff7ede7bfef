"""What `service install` checks for a worker, whose coding agent will not have this shell's variables."""

import json
import os
import re
import subprocess
from collections.abc import Collection

from agent_comm.node import programs
from agent_comm.service.jobs import ServiceJob

# The keys and settings by which coding agents find their model
_OF_AGENTS = re.compile(
    r"\w+_API_KEY|(ANTHROPIC|OPENAI|AZURE_OPENAI)_\w+|CLAUDE_(CONFIG_DIR|CODE_OAUTH_TOKEN|CODE_USE_\w+)|CODEX_HOME"
    r"|GEMINI_CLI_HOME|GOOGLE_(APPLICATION_CREDENTIALS|CLOUD_\w+|GENAI_\w+|GEMINI_\w+)|OPENCODE_CONFIG\w*"
    r"|AWS_(PROFILE|REGION|ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|BEARER_TOKEN_BEDROCK)"
)
# Longer than the bridge itself waits for its agent
_CHECK_SECONDS = 120.0


def keys_warning(in_env_file: Collection[str]) -> str | None:
    """Names the agent's variables that this shell has and the service will lack. It never shows a value."""
    set_here = (name for name, value in os.environ.items() if value and _OF_AGENTS.fullmatch(name))
    if not (lost := sorted(set(set_here) - set(in_env_file))):
        return None
    return (
        f"The worker does not get this shell's {', '.join(lost)}. If its agent needs that, put KEY=VALUE lines in a "
        "file that only you can read, and install again with --env-file FILE."
    )


def availability_warning(job: ServiceJob) -> str | None:
    """Runs the job's own `--check` as the service would. A failure is only a warning, since a log-in can follow."""
    environment = {name: value for name, value in os.environ.items() if not _OF_AGENTS.fullmatch(name)} | job.variables
    try:
        done = subprocess.run(
            [*job.command, "--check", "--json"],
            cwd=job.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_CHECK_SECONDS,
            creationflags=programs.NO_WINDOW,
        )
        result = json.loads(done.stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return "Its agent could not be checked. To do that, run its bridge command with --check."
    warning: str | None = result.get("warning")
    return warning if done.returncode == 0 else f"It is running, but its mail will wait. {result.get('message')}"
