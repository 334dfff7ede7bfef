"""Each module here has a Typer `app`, whose commands and groups join the top level.

Most commands load them all, so they import anything slow (cryptography, HTTP, MCP, SQLModel) inside their functions.
"""
