"""A whole node in one file, and back. docs/backup.md specifies the file."""
