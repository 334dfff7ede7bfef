"""The toolsets. Each of NAMES is a module here, with its tools in `TOOLS`."""

NAMES = ("comm", "state", "team")
