"""This release's version, and the features that its card names, by which other nodes know what it understands."""

VERSION = "0.7.0"
# The version of a node whose card names none
FIRST_VERSION = "0.1.0"

# It reads feeds in place of the agents on cards, and enforces the list of agents that are shared with a guest.
DIRECTORY = "directory"

# It follows a space or handoff to another home, and knows the event by which one agent replaces another.
MOVES = "moves"

# It takes long mail and files as transfers and, as a hub, holds those for others.
TRANSFERS = "transfers"

# It keeps a message's choices and `from_person`, and runs a handoff's commands at a person's word.
PERSON = "person"

# It answers the queries of a node that may read it, and understands being told that it may read another.
SUPERVISION = "supervision"

# It takes the last step of a worker that has its mail or handoff.
WORKERS = "workers"

# It holds pools, and its agents take their tasks.
POOLS = "pools"

# It withdraws mail at its sender's word.
CANCEL = "cancel"

# It holds mail for later until that is due.
DELAYS = "delays"

# It keeps a handoff's deadline, and reassigns a handoff at a person's word.
DEADLINES = "deadlines"

# It gives a depth to mail that joins a conversation without `reply_to`.
HOPS = "hops"

# It answers a query for a file that an agent shares by name.
STATE_FILES = "state-files"

# It keeps a space's notes, and gives and takes its earlier posts.
CONTEXT = "context"

# It reads a receipt that stands for several messages.
RECEIPT_RUNS = "receipt-runs"

# It stores batches in the order in which they were sent, so several may be on their way to it.
PIPELINING = "pipelining"

FEATURES = (
    DIRECTORY,
    MOVES,
    TRANSFERS,
    PERSON,
    SUPERVISION,
    WORKERS,
    POOLS,
    CANCEL,
    DELAYS,
    DEADLINES,
    HOPS,
    STATE_FILES,
    CONTEXT,
    RECEIPT_RUNS,
    PIPELINING,
)
