"""Membership and the protocol between nodes, without the network that carries it."""
