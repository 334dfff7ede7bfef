"""Making a caller and its token. `token revoke` ends both. This loads SQLModel, so only that command imports it."""

import json
import os

from agent_comm.crypto.encoding import Json
from agent_comm.node import liveness, urls
from agent_comm.node.a2a import callers
from agent_comm.node.agents import access, registry, secrets, store, token_admin, tokens
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import routing
from agent_comm.node.spool import orm
from agent_comm.node.spool.database import Spool, Transaction
from agent_comm.node.spool.models.a2a import A2aCallerRow
from agent_comm.node.spool.models.agents import McpTokenRow


def create(spool: Spool, agent: str, caller: str) -> Json:
    """Makes the token with which a caller reaches one agent. A caller's earlier token ends, and its tasks stay."""
    callers.check_installed()
    address = routing.normalise(agent)
    if not routing.names_one(address):
        raise InvalidInput(f"An A2A token is for one agent, such as bob or bob@desk, and not for {quote(agent)}.")
    with spool.write() as tx:
        target, name = routing.resolve_one(Directory(tx), address), registry.local_name(tx, caller)
        served = AgentRef(target.node, target.agent)
        text, token = tokens.generate(tx.now, "a2a")
        warnings = [target.warning]
        old = orm.first(tx, A2aCallerRow, A2aCallerRow.name == name)
        if old and (old.node, old.agent) == served:
            orm.delete(tx, McpTokenRow, McpTokenRow.id == old.token)
            orm.update(tx, A2aCallerRow, A2aCallerRow.name == name, token=token.id)
            warnings.append("The caller's earlier token no longer works.")
        elif old:
            cause = f"{quote(caller)} already calls {Directory(tx).full_address(old.node, old.agent)}."
            raise AgentCommError(f"{cause} A caller reaches one agent, so choose another name.", code="name_taken")
        else:
            _check_free(tx, name, served)
            salt = os.urandom(16).hex()
            orm.save(tx, A2aCallerRow(name=name, token=token.id, node=served.node, agent=served.agent, salt=salt))
        callers.register(tx, caller)
        directory, known = Directory(tx), json.loads(tx.meta("urls") or "[]")
        warnings.append(access.signal_warning(directory, name, served, "A2A calls"))
        if not directory.relay_running:
            warnings.append(f"A2A needs this node's relay. {liveness.serve_hint(spool.home)}")
        elif not known:
            warnings.append("This node's relay has no open port. Make the token on a node that listens.")
        made = token_admin.save(tx, text, token)
    made["url"] = (known[0] if known else urls.build("127.0.0.1", urls.DEFAULT_PORT)) + "/a2a"
    return made | ({"warning": " ".join(filter(None, warnings))} if any(warnings) else {})


def _check_free(tx: Transaction, name: str, served: AgentRef) -> None:
    """An agent's name would lend the caller that agent's rights, or take the mail that is meant for it."""
    has_past = tx.row(store.NAME_WAS_USED, name) and not tx.meta(store.WAS_CALLER + name)
    if has_past or served == (LOCAL, name) or Directory(tx).nodes_with(name) or secrets.held(tx, name):
        cause = f"The name {quote(name)} is or was an agent's, and a caller must not speak for it."
        raise AgentCommError(f"{cause} Choose another.", code="name_taken")
