"""Who is in a mesh, and who may admit and revoke: a pure function of its records, in whatever order they were learnt.

Who may revoke (`Membership._may_revoke`)
- A member may revoke any node. So may a node that was *ever a member*: one to which a chain of `member` admissions
  leads from the founder, even if it has been revoked since.
- A guest may revoke only itself, and only once.
- A revocation is permanent. It lists the revoked node's admissions that stay. Several lists intersect, and the
  node's other admissions are void.

Who may admit, and who is in
- The mesh's id is the id of its founder's admission of itself.
- An admission stands if it is not void and its signer has a `member` admission that stands.
- The mesh is the nodes that have a standing admission and are not revoked.
- A guest is *restricted* if each of its standing admissions has a `share`. It has all that they share.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from weakref import WeakValueDictionary

import msgspec

from agent_comm.crypto import keys, schema
from agent_comm.crypto.encoding import Json, b64
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.records import Record
from agent_comm.node import names
from agent_comm.node.errors import AgentCommError

ADMISSION = "admission"
REVOCATION = "revocation"
MEMBER = "member"
GUEST = "guest"


class Admission(msgspec.Struct, frozen=True, weakref=True):
    record: Record
    node: schema.Text
    name: schema.Text
    role: schema.Text
    share: dict[schema.Text, bytes] | None = None
    """By node: the names of its agents that a guest may see and reach, sealed so that only that node learns them."""

    @classmethod
    def sign(
        cls, identity: keys.Identity, mesh: str, node: str, name: str, role: str, nonce: str, share: Json | None = None
    ) -> Record:
        """Signs an admission, which without a mesh founds one. The nonce sets it apart from a void one like it."""
        fields = {"node": node, "name": name, "role": role, "nonce": nonce, **({"share": share} if share else {})}
        return Record.sign(identity, ADMISSION, {"mesh": mesh, **fields} if mesh else fields)

    def shared_on(self, identity: keys.Identity) -> list[str]:
        """The names that it shares on one node. A list that cannot be read shares nothing."""
        try:
            return [names.canonical(name) for name in identity.open((self.share or {})[identity.id]).decode().split()]
        except (AgentCommError, KeyError, UnicodeDecodeError):
            return []


def seal_share(agents: dict[str, list[str]]) -> Json:
    """An admission's `share`, given the names of agents by their node's id."""
    return {node: b64(keys.seal_to_node(node, " ".join(listed).encode())) for node, listed in agents.items()}


class Revocation(msgspec.Struct, frozen=True, weakref=True):
    record: Record
    node: schema.Text
    keep: frozenset[schema.LongText] = frozenset()

    @classmethod
    def sign(cls, identity: keys.Identity, mesh: str, node: str, keep: Iterable[str]) -> Record:
        return Record.sign(identity, REVOCATION, {"mesh": mesh, "node": node, "keep": sorted(keep)})


class _InMesh(msgspec.Struct):
    mesh: schema.Text = ""


# Those that some Membership still holds
_parsed = WeakValueDictionary[Record, Admission | Revocation]()


def parse(record: Record) -> Admission | Revocation:
    return _parsed.get(record) or _parsed.setdefault(record, _parse(record))


def _parse(record: Record) -> Admission | Revocation:
    content = record.content | {"record": record}
    if record.kind == REVOCATION:
        revocation = schema.convert(content, Revocation)
        return Revocation(record, keys.node_id(revocation.node), revocation.keep)
    if record.kind != ADMISSION:
        raise Refused("The record is of an unknown kind.")
    admission = schema.convert(content, Admission)
    # A role from a later release gets the fewest rights.
    role = MEMBER if admission.role == MEMBER else GUEST
    share = admission.share if role == GUEST else None
    return Admission(record, keys.node_id(admission.node), names.canonical(admission.name), role, share)


def belongs_to(record: Record, mesh: str) -> bool:
    return record.id == mesh or schema.convert(record.content, _InMesh).mesh == mesh


class Membership:
    def __init__(self, mesh: str, records: Iterable[Record]) -> None:
        parsed = [parse(record) for record in sorted(records, key=lambda r: r.id) if belongs_to(record, mesh)]
        admissions = [entry for entry in parsed if isinstance(entry, Admission)]
        self._roots = [a for a in admissions if a.record.id == mesh and a.node == a.record.signer]
        self.signed_by: dict[str, list[Admission]] = defaultdict(list)
        for admission in admissions:
            if admission.record.id != mesh:
                self.signed_by[admission.record.signer].append(admission)

        # Every admission that a chain leads to, void or not, by the node that it admits.
        self.ever = self._walk(lambda admission: True)
        counted: dict[str, Revocation] = {}
        for entry in parsed:
            if isinstance(entry, Revocation) and self._may_revoke(entry):
                # A guest leaves once, so that it cannot make every node keep a pile of revocations.
                signer = entry.record.signer
                counted.setdefault(entry.record.id if _role(self.ever[signer]) == MEMBER else signer, entry)
        self.revocations = list(counted.values())
        self.revoked: dict[str, frozenset[str]] = {}
        for revocation in self.revocations:
            self.revoked[revocation.node] = self.revoked.get(revocation.node, revocation.keep) & revocation.keep
        self._standing = self._walk(self._is_kept)
        self.nodes = frozenset(self._standing.keys() - self.revoked.keys())
        # The restricted guests, with their standing admissions
        self.restricted = {
            node: standing
            for node, standing in self._standing.items()
            if node in self.nodes and all(admission.share is not None for admission in standing)
        }

    def _walk(self, counts: Callable[[Admission], bool]) -> dict[str, list[Admission]]:
        """The admissions that count and are reached from the founder, by node. Each comes after its signer's."""
        found: dict[str, list[Admission]] = {}
        pending = list(self._roots)
        for admission in pending:
            earlier = found.setdefault(admission.node, [])
            if admission.role == MEMBER and _role(earlier) != MEMBER:
                pending += filter(counts, self.signed_by[admission.node])
            earlier.append(admission)
        return found

    def _may_revoke(self, revocation: Revocation) -> bool:
        """A member may revoke any node, and a guest only itself. Being revoked later does not undo what it signed."""
        signer = revocation.record.signer
        return signer in self.ever and (signer == revocation.node or _role(self.ever[signer]) == MEMBER)

    def _is_kept(self, admission: Admission) -> bool:
        keep = self.revoked.get(admission.record.signer)
        return keep is None or admission.record.id in keep

    def _admissions(self, node: str) -> list[Admission]:
        return self._standing.get(node) or self.ever.get(node, [])

    def role(self, node: str) -> str:
        """A node's role: the highest of its admissions, so that nobody can demote another node."""
        return _role(self._admissions(node))

    def name(self, node: str, claimed: str = "") -> str:
        """A node's name: of its admissions, the one that its own card claims, so that nobody can rename it."""
        admitted = [admission.name for admission in self._admissions(node)]
        return claimed if claimed in admitted else admitted[0]

    def records(self) -> list[Record]:
        """The records that have an effect. The others are noise, such as a guest's attempt to admit."""
        admissions = [admission.record for group in self.ever.values() for admission in group]
        return admissions + [revocation.record for revocation in self.revocations]

    def chain(self, node: str) -> list[Record]:
        """The admissions that lead from the founder to a node."""
        found: dict[str, Record] = {}
        pending = [node]
        for current in pending:
            for admission in self._admissions(current):
                if admission.record.id not in found:
                    found[admission.record.id] = admission.record
                    pending.append(admission.record.signer)
        return list(reversed(found.values()))


def _role(admissions: list[Admission]) -> str:
    return MEMBER if any(admission.role == MEMBER for admission in admissions) else GUEST
