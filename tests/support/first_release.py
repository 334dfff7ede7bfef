"""What a node of the first release says about itself, for tests that need no more of it than that."""

from agent_comm.node.mesh import cards, roster
from agent_comm.node.mesh.roster import Roster

_LATER_FIELDS = ("release", "features", "feed", "copied")


def card_of(device, mesh, version, agents=()):
    with device.spool.read() as db:
        description = cards.describe(db, device.protocol.keys)
    listed = [{"name": name, "status": "active"} for name in agents]
    said = {field: value for field, value in description.items() if field not in _LATER_FIELDS}
    return cards.sign(device.protocol.keys, mesh, version, said | {"agents": listed})


def downgrade(device, *witnesses, agents=()):
    """Stops a device, and gives the witnesses a newer card of it in the first release's form."""
    known = device.protocol.roster
    card = card_of(device, known.mesh, known.cards[known.me].version + 10, agents)
    device.stop()
    for witness in witnesses:
        with witness.spool.write() as tx:
            roster.merge(tx, Roster(tx).news_in([card.to_wire()]))
        witness.protocol.refresh()
