"""Who is in the mesh: this node's keys, the signed records, joining and revoking. No network."""
