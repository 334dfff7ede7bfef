"""The network of network.py, with every request and response kept."""

from dataclasses import dataclass

from agent_comm.crypto import signatures
from agent_comm.crypto.envelopes import Envelope
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.auth import Caller, Request, Response
from agent_comm.node.federation.wire import JOIN_PATH, SYNC_PATH, Sync
from agent_comm.node.mesh import pairing
from support.network import Device, Network


@dataclass
class Call:
    now: float
    caller: Device
    called: Device
    request: Request
    response: Response

    def bodies(self):
        """Each sync body, with the device that said it and the one that heard it."""
        if self.request.path != SYNC_PATH or self.response.status != 200:
            return []
        return [(self.caller, self.called, self.request.body), (self.called, self.caller, self.response.body)]


class Recording(Network):
    def __init__(self, folder):
        super().__init__(folder)
        self.calls = []

    def deliver(self, caller, peer, request):
        response = super().deliver(caller, peer, request)
        if response is not None:
            self.calls.append(Call(self.clock(), caller, self.by_id(peer), request, response))
        return response

    def join_by_wire(self, device, inviter, token):
        """`join`, with the signed calls that it makes."""
        application = pairing.apply(device.spool, token)
        caller, gate, answer = Caller(application.keys.identity, inviter.id), inviter.exchange.gate, None
        inviter.exchange.refresh()
        while answer is None:
            request = caller.request(JOIN_PATH, application.body, self.clock())
            signed = signatures.verify_request("POST", JOIN_PATH, request.headers)
            try:
                gate.check(signed, request.body)
                body = pairing.admit(inviter.spool, inviter.exchange.keys, signed.signer, request.body)
                response = gate.respond(signed, True, 200, body, self.clock())
            except AgentCommError as error:
                response = gate.refuse(signed, False, error, self.clock())
            self.calls.append(Call(self.clock(), device, inviter, request, response))
            answer = caller.answer(request, response)
        pairing.complete(device.spool, application, answer, "http://memory.invalid")

    def heard(self, speaker, listener):
        return [body for call in self.calls for a, b, body in call.bodies() if (a, b) == (speaker, listener)]


def items_in(body, listener):
    """What the envelopes of a sync body hold for this device."""
    envelopes = [Envelope.from_bytes(carried.envelope) for carried in Sync.decode(body).carried]
    keys = listener.exchange.keys.by_id
    return [item for envelope in envelopes if envelope.key in keys for item in envelope.open(keys[envelope.key])]
