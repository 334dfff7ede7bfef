"""The command line. Its commands only translate between a terminal and node/."""
