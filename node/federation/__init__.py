"""The sync protocol between nodes, without the network that carries it. Start with protocol.py."""
