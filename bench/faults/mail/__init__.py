"""Plain mail, with files and retries: the bulk of a run."""
