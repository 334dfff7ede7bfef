import pytest

from agent_comm.node import firewall

PYTHON = r"C:\Users\Ana\Python\pythonw.exe"
PORT = "v2.30|Action=Allow|Active=TRUE|Dir=In|Protocol=6|LPort=8420|RA4=LocalSubnet|Name=agent-comm|"
PROMPT = rf"v2.10|Action=Allow|Active=TRUE|Dir=In|Protocol=6|Profile=Public|App={PYTHON.lower()}|Name=Python|"


@pytest.mark.parametrize(
    ("rules", "verdict"),
    [
        ([], "no_rule"),
        ([PORT], "allowed"),
        ([PROMPT], "allowed"),
        ([PORT.replace("LPort=8420", "LPort=80|LPort2_10=8000-9000")], "allowed"),
        ([PORT, PROMPT.replace("Allow", "Block")], "blocked"),
        ([PORT, PROMPT.replace("Allow", "Block").replace("pythonw", "python")], "allowed"),
        ([PORT.replace("8420", "RPC"), PORT.replace("8420", "84200"), PORT.replace("=6", "=17")], "no_rule"),
        ([PORT.replace("TRUE", "FALSE"), PORT.replace("=In", "=Out"), "", "|=|"], "no_rule"),
        (["v2.31|Action=Allow|Active=TRUE|Dir=In|Name=A Store app|AppPkgId=S-1-15-2-1|"], "no_rule"),
    ],
)
def test_only_active_inbound_rules_for_this_program_and_port_count(rules, verdict):
    assert firewall.verdict(rules, PYTHON, 8420) == verdict


def test_the_remedy_after_a_timeout_names_the_port_of_a_nearby_relay():
    assert "localport=9000 " in firewall.after_timeout(["https://hub.example", "http://desk:9000"])
    assert firewall.after_timeout(["https://hub.example", "http://hub.example:8420"]) == ""
