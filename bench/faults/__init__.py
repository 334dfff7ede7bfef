"""The fault run. docs/reliability.md describes it."""
