"""The network of network.py, with every request and response kept."""

from dataclasses import dataclass

from agent_comm.crypto.envelopes import Envelope
from agent_comm.node.federation.auth import Request, RequestSigner, Response
from agent_comm.node.federation.wire import JOIN_PATH, SYNC_PATH, Sync
from agent_comm.node.mesh import pairing
from support.network import Device, Network, finish, post_by_yielding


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

    def apply(self, device, inviter, application):
        """The answer to a join request, got by the signed calls that `join` makes."""

        async def admit(joiner, body):
            return pairing.admit(inviter.spool, inviter.protocol.keys, joiner, body)

        def deliver(request):
            self.calls.append(Call(self.clock(), device, inviter, request, inviter.answer(request, admit)))
            return self.calls[-1].response

        signer = RequestSigner(application.keys.identity, inviter.id)
        return finish(post_by_yielding(signer, JOIN_PATH, application.body), deliver)

    def wire_of(self, device):
        """Every byte that a device has been sent, and what the envelopes for it held."""
        bodies = [call.request.body for call in self.calls if call.called is device]
        bodies += [call.response.body for call in self.calls if call.caller is device]
        syncs = [body for call in self.calls for _, listener, body in call.bodies() if listener is device]
        return b"".join(bodies) + repr([items_in(body, device) for body in syncs]).encode()

    def heard(self, speaker, listener):
        return [body for call in self.calls for a, b, body in call.bodies() if (a, b) == (speaker, listener)]


def items_in(body, listener):
    """What the envelopes of a sync body hold for this device."""
    envelopes = [Envelope.from_bytes(raw.data) for raw in Sync.decode(body).envelopes]
    keys = listener.protocol.keys.by_id
    return [item for envelope in envelopes if envelope.key in keys for item in envelope.open(keys[envelope.key])]
