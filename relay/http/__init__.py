"""The relay's HTTP server: sockets, limits, request bodies and errors."""
