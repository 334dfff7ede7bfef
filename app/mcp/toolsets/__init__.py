"""Each module here is a toolset of that name, with its tools in `TOOLS`."""

NAMES = ("comm", "state", "team")
