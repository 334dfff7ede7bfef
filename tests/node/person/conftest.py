import pytest

from support.persons import Person
from support.teams import Agent


@pytest.fixture
def alone(network):
    """The person ada and the agent bob, on one node."""
    device = network.add("home")
    return Person(device), Agent(device, "bob")


@pytest.fixture
def apart(network):
    """ada@home and bob@desk."""
    home, desk = network.mesh("home", "desk")
    pair = Person(home), Agent(desk, "bob")
    network.settle(2)
    return pair


@pytest.fixture(params=["alone", "apart"])
def anywhere(request):
    return request.getfixturevalue(request.param)
