"""Mail between nodes, on the real protocol code."""


def test_a_message_crosses_and_its_ack_comes_back(network):
    laptop, desk = network.mesh("laptop", "desk")
    id = laptop.send("ana", "bob@desk")
    assert laptop.status(id) == "outbound"
    network.settle()
    assert laptop.status(id) == "queued"
    assert [(m.id, m.from_agent) for m in desk.poll("bob")] == [(id, "ana@laptop")]
    network.settle()
    assert (laptop.status(id), desk.status(id)) == ("queued", "leased")
    desk.ack("bob", id)
    network.settle()
    assert laptop.status(id) == "acked"
    assert [device.value("SELECT count(*) FROM outbox") for device in (laptop, desk)] == [0, 0]
