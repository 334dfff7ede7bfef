"""The nodes of a run, and what sets each apart."""

NODES = ("hub", "laptop", "desk", "server", "roamer", "relic")

HUB = "hub"
NO_PORT = "roamer"
FIRST_RELEASE = "relic"
CURRENT = tuple(node for node in NODES if node != FIRST_RELEASE)

ON_NATS = tuple(node for node in NODES if node != "laptop")
# These pairs have no link while there is a NATS server, and `server` has no hub either. So only NATS joins them.
ONLY_BY_NATS = ({"server", "hub"}, {"server", "roamer"})

# A backup and its restore take as long as the home is large. So these nodes get less mail, and only small files.
RESTORED = ("hub", "laptop", "relic")

# Two readers compete for this node's inbox.
CROWDED = "server"
PERSON = "hub"
WORKERS = ("desk", "laptop")
ASKERS = ("laptop", "roamer")
