"""When an agent is told that mail waits, and which name each client window acts under."""
