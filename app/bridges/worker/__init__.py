"""A worker: the bridge whose mail starts a coding agent, with one session for each conversation."""
