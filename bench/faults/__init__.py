"""The fault run. docs/internals/reliability.md describes it."""
