"""agentspool's `AgentCommConfig`: which node a `Coordinator` opens, and the settings that it overrides."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from agent_comm.node.home import Home

__all__ = ["AgentCommConfig"]


@dataclass
class AgentCommConfig:
    """What is left as None comes from the AGENT_COMM_ variables and the home's config.toml, as for any command."""

    project_root: Path | None = None
    """Its `data` folder is the home."""
    db_path: Path | None = None
    """The spool, if it is not `coordination.db` in the home."""
    _: KW_ONLY
    default_transport: str | None = None
    default_ttl_hours: float | None = None
    default_lease_seconds: float | None = None

    def __post_init__(self) -> None:
        if self.project_root and not self.db_path:
            self.db_path = Home.locate(project_root=self.project_root).spool
