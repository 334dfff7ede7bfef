"""How an agent reaches its mail: in the spool, in files, or at a relay."""
