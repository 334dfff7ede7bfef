"""Each module here has a Typer `app`, whose commands and groups join the top level.

Most commands load them all, so they import anything slow (cryptography, HTTP, MCP, SQLModel) inside their functions.
"""

# In the order in which --help lists their commands
MODULES = (
    *("setup", "mail", "status", "watch", "dashboard", "agents", "install", "mcp", "bridge", "state", "token"),
    *(
        "import_",
        "space",
        "handoff",
        "signal",
        "trust",
        "mesh",
        "serve",
        "service",
        "relay",
        "doctor",
        "demo",
        "backup",
    ),
)
