"""A whole node in one file, and back. docs/guides/backup.md specifies the file."""
