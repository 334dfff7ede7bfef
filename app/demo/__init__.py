"""`agent-comm demo`: real relays on loopback. Every line that it prints reports what has just been checked."""
