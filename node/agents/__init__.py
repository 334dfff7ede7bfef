"""Who is who: the registry of agents, their names, trust, secrets and tokens."""
