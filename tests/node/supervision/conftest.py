import pytest

from support.supervision import allow


@pytest.fixture
def devices(network):
    """laptop may read desk, on which bob and cy live."""
    desk, laptop = network.mesh("desk", "laptop")
    for device, agent in ((desk, "bob"), (desk, "cy"), (laptop, "ana")):
        device.register(agent)
    allow(desk, laptop)
    return desk, laptop
