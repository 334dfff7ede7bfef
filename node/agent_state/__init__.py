"""Reading an autonomous agent's state files, and the rules for who may. Nothing here writes to the agent's folder."""
