"""The tables of mail and the mesh, and what their columns mean. A test holds the migrations' result against these.

Times are Unix seconds on this device's clock. The empty string stands for this node wherever a node id is expected.
Agents are named by their canonical name (see agents/directory.py).
"""

from sqlmodel import Field, SQLModel


class MetaRow(SQLModel, table=True):
    """Facts about this node: `node` (its id), `name`, `epoch`, `mesh`, `role`, `former:AGENT` and so on."""

    __tablename__ = "meta"
    key: str = Field(primary_key=True)
    value: str


class _Described(SQLModel):
    spelling: str  # the display name
    last_seen: float
    transport: str
    device: str | None
    capabilities: str  # a JSON list
    details: str = Field(sa_column_kwargs={"name": "metadata"})  # a JSON object
    profile: str


class AgentRow(_Described, table=True):
    __tablename__ = "agents"
    name: str = Field(primary_key=True)
    implicit: int  # registered only by sending
    in_session: int  # a process held its liveness lock when it was last seen, so it is offline once none does


class RemoteAgentRow(_Described, table=True):
    """Derived from the feeds, and from the cards that list agents."""

    __tablename__ = "remote_agents"
    name: str = Field(primary_key=True)
    node: str = Field(primary_key=True, foreign_key="peers.id")
    status: str
    source: int  # a signal source
    generation: int  # of the feed that last listed it; 0 if only a card has


class MessageRow(SQLModel, table=True):
    __tablename__ = "messages"
    seq: int = Field(primary_key=True)  # the order of arrival here
    id: str
    origin: str
    position: int  # its `seq` at the origin
    sender: str
    address: str  # as it was addressed
    priority: int  # 0 is low, 3 urgent
    timestamp: str
    conversation_id: str
    reply_to: str | None
    depth: int  # how many replies lead to it
    ttl_hours: float
    notice: int
    guest: int
    idempotency_key: str | None
    digest: bytes
    size: int
    cleaned: int  # the columns from here to `choices` have been removed, and its files
    payload_type: str | None
    subject: str | None
    details: str | None = Field(sa_column_kwargs={"name": "metadata"})
    payload_data: str | None
    body: str | None
    attachments: str | None  # its manifest
    choices: str | None  # a JSON list, if it is a question
    from_person: int


class DeliveryRow(SQLModel, table=True):
    __tablename__ = "deliveries"
    id: int = Field(primary_key=True)
    message: int = Field(foreign_key="messages.seq")
    node: str
    agent: str
    priority: int  # these three are the order of polling
    place: int  # its message's `seq`, or that of a later one from the same origin that overtook it
    position: int
    status: str
    attempt: int
    max_attempts: int  # 0 if the recipient's access rules refused it, or it is cancelled
    lease_until: float | None
    available_at: float | None  # after a nack with a delay; or when it entered the inbox, if later than it was stored
    expires_at: float
    due_at: float | None  # when the clock alone will change its status
    ask_at: float | None  # when to ask its destination about it
    generation: int  # raised by the sender's retry
    revision: int  # raised by the destination
    noticed: int
    last_error: str | None
    created_at: float
    updated_at: float
    pool: str | None  # of an assignment, the node of the pool that gave its message to this worker
    holder: str | None  # of a task, `agent@node` of the worker that has it, or whose ack counted
    cancel: str | None  # see mail/delivery.py
    not_before: float | None  # of mail for later; on its recipient's node, only until then
    not_before_uptime: str | None  # the same moment, as node/uptime.py stamps it
    pulse_until: float | None  # see mail/pulse.py
    peeked: int | None  # 1 if its recipient has read it without a poll


class OutboxRow(SQLModel, table=True):
    __tablename__ = "outbox"
    seq: int = Field(primary_key=True)
    node: str
    kind: str
    delivery: int | None = Field(foreign_key="deliveries.id")
    item_id: str | None  # of an event, which stays until its receipt comes
    stream: str | None  # events of one stream are applied in order
    drop_at: float | None
    content: str | None  # JSON, unless it is filled in from the delivery
    priority: int  # the order of leaving: a message's own, and see mail/outbox.py
    transfer: int | None  # its message, if that crosses as a transfer


class RelayedRow(SQLModel, table=True):
    """A hub holds a sealed copy of an outbox row."""

    __tablename__ = "relayed"
    item: int = Field(primary_key=True, foreign_key="outbox.seq")
    hub: str = Field(primary_key=True)
    rounds: int
    again_at: float


class HandledRow(SQLModel, table=True):
    """An event from another node that has had its effect, and the receipt that it got."""

    __tablename__ = "handled"
    origin: str = Field(primary_key=True)
    id: str = Field(primary_key=True)
    status: str
    error: str | None
    drop_at: float | None


class HeldRow(SQLModel, table=True):
    """An envelope that this node, as a hub, holds for another."""

    __tablename__ = "held"
    seq: int = Field(primary_key=True)
    id: str
    origin: str
    destination: str
    size: int
    created_at: float
    envelope: bytes
    priority: int  # the order of leaving, as its origin gave it
    created_uptime: str | None  # as node/uptime.py stamps it


class RecordRow(SQLModel, table=True):
    """Every admission and revocation, and each node's newest card."""

    __tablename__ = "records"
    id: str = Field(primary_key=True)
    kind: str
    signer: str
    signature: str
    text: str


class PeerRow(SQLModel, table=True):
    """What the records say of each node, and what the relay has seen of it. Rows stay, as old mail names them."""

    __tablename__ = "peers"
    id: str = Field(primary_key=True)
    name: str
    role: str
    admitted: int
    hub: int
    epoch: str | None
    online_until: float | None
    last_heard: float | None
    via: str | None  # the hub on whose word it is online
    last_error: str | None
    good_url: str | None
    pinned_url: str | None
    release: str | None
    features: str  # separated by spaces
    restricted: int  # a guest that sees and reaches only the agents that are shared with it
    copied: int  # its card says that two devices run it
    unlisted: int | None  # how many of its agents this node was not told of; NULL if that is not known
    throttled_at: float | None  # when it last sent more than this node takes


class InvitationRow(SQLModel, table=True):
    __tablename__ = "invitations"
    id: str = Field(primary_key=True)
    secret: bytes
    role: str
    expires_at: float
    used_by: str | None
    share: str | None  # JSON: for a restricted guest, the field `share` of its admission
