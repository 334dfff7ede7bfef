"""Finding out what is wrong with a node, without changing anything."""
