"""The commands. A command NAME is the function of that name in its module, or for a group the Typer `NAME_app`.

A command loads only its own module. `--help` and shell completion load them all, so a module imports anything slow
(cryptography, HTTP, MCP, SQLModel) inside its functions.
"""

# Every command, under its title and in its place in `agent-comm --help`. It is written as `module:NAME`, or as one
# word where the two are the same.
PANELS = {
    "Start here": ("setup", "mail:send", "mail:poll", "mail:ack", "mail:save", "agents", "demo", "doctor"),
    "Follow mail": ("status", "status:conversation", "status:search", "watch", "dashboard", "status:stats"),
    "Be the person": ("person", "inbox", "inbox:answer", "inbox:chat", "away"),
    "When mail fails": ("mail:nack", "status:failed", "status:retry", "cancel"),
    "Manage agents": ("agents:register", "agents:rename", "agents:deregister", "agents:brief", "agents:heartbeat"),
    "Connect AI clients and programs": ("install", "mcp", "install:hook", "bridge", "bridge:echo-peer", "token"),
    "Work as a team": ("space", "handoff", "pool", "map", "signal", "access", "trust", "state"),
    "Connect devices": (
        "mesh:invite",
        "mesh:join",
        "mesh:peers",
        "mesh:leave",
        "supervise",
        "serve",
        "service",
        "relay",
    ),
    "Maintain this node": (
        "mesh:init",
        "mesh:keys",
        "backup",
        "backup:restore",
        "upgrade",
        "status:cleanup",
        "import_:import",
        "uninstall",
    ),
}
MODULE_OF = {entry.split(":")[-1]: entry.split(":")[0] for entries in PANELS.values() for entry in entries}
PANEL_OF = {entry.split(":")[-1]: title for title, entries in PANELS.items() for entry in entries}
