"""Pools: queues of tasks, each of which goes to one live agent that has the pool's capability."""
