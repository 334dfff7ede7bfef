"""What the home holds: its settings, its spool, its keys and secrets, and mail that does not move."""

from collections.abc import Iterator
from datetime import datetime

from agent_comm.doctor.findings import Finding, count, explained, failure, note, ok, span, warning
from agent_comm.node import locks, settings
from agent_comm.node.agents import secrets, tokens
from agent_comm.node.agents.directory import Directory, is_url
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home, typed
from agent_comm.node.mesh import identity, keyring
from agent_comm.node.settings import DAY, MIB, Settings
from agent_comm.node.spool import migrations
from agent_comm.node.spool.database import SpoolReader
from agent_comm.node.spool.reader import ReadOnlySpool
from agent_comm.service.manager import wait_for

LOCK_SECONDS = 10.0
_STUCK_SECONDS = 600.0
_UNREAD_SECONDS = 3600.0
_OLD_SECONDS = 365 * DAY


def config(home: Home) -> Iterator[Finding]:
    if mistakes := settings.mistakes(home.config):
        yield from (explained("failure", "bad_config", mistake) for mistake in mistakes)
        return
    # What is left to go wrong is in variables.
    Settings.load(home.config)
    yield ok("config.toml has no mistakes." if home.config.exists() else "No config.toml: the defaults apply.")


def spool_file(spool: ReadOnlySpool) -> Iterator[Finding]:
    """Its first finding is ok only if the other checks can read the spool."""
    home = spool.home
    restore = (
        f"Stop the relay and the MCP clients. Then move {home.spool} and any -wal file away, to go on in the same mesh "
        f"with an empty spool; or restore a backup: {typed(home, 'restore', 'FILE', '--replace')}"
    )
    try:
        version = spool.version()
        if version:
            spool.verify()
    except AgentCommError as error:
        if error.code != "spool_damaged":
            raise
        yield failure(error.code, error.message.partition(" It was left")[0], restore)
        return
    if not version:
        yield failure(
            "spool_missing",
            f"The spool {home.spool} is missing or empty, although this node has keys.",
            "Set AGENT_COMM_DB_PATH if it is elsewhere. Any other command starts an empty one; or restore a backup: "
            + typed(home, "restore", "FILE", "--replace"),
        )
    elif version < migrations.VERSION:
        message = f"The spool is whole, but has the earlier format {version}, so its contents were not checked."
        yield warning("spool_older", message, f"Any other command migrates it, such as: {typed(home, 'stats')}")
    else:
        yield ok(f"{home.spool} is whole ({home.spool.stat().st_size / MIB:.1f} MiB).")
        if not wait_for(lambda: not locks.is_held(home.beside_spool("-lock")), LOCK_SECONDS):
            yield failure(
                "spool_busy",
                f"Some process has held the spool's write lock for {LOCK_SECONDS:g} s, so nothing can be stored.",
                "Unless an import or a restore is under way, look for a suspended agent-comm process, and end it.",
            )


def keys(spool: SpoolReader) -> Iterator[Finding]:
    with spool.read() as db:
        # Loading the keys would finish a change of them that was cut short.
        if not db.meta("node") or keyring.has_successor(db.home):
            yield note("keys_changing", "The keys were being made.", f"To finish: {typed(db.home, 'serve')}")
            return
        identity.load_keys(db)
        yield ok(f"This is {db.meta('name')} ({db.meta('node')[:8]}), and its keys match its spool.")


def secret_ages(spool: SpoolReader) -> Iterator[Finding]:
    home, now = spool.home, spool.clock()
    ages, found = [], []
    for entry in secrets.describe(spool)["secrets"]:
        agent = entry["agent_id"]
        ages.append(entry["age_seconds"])
        rotate = f"Run: {typed(home, 'relay', 'rotate-secret', agent)}"
        left = _seconds(entry["expires_at"]) - now if entry["expires_at"] else None
        if left is not None and left <= 0:
            found.append(failure("secret_expired", f"The secret of {agent} ran out {span(-left)} ago.", rotate))
        elif left is not None and left <= secrets.policy(spool.settings).warn_days * DAY:
            found.append(warning("secret_expiring", f"The secret of {agent} runs out in {span(left)}.", rotate))
        elif left is None and ages[-1] > _OLD_SECONDS:
            found.append(warning("secret_old", f"The secret of {agent} is {span(ages[-1])} old.", rotate))
    for token in tokens.listed(spool)["tokens"]:
        ages.append(now - _seconds(token["created_at"]))
        if ages[-1] > _OLD_SECONDS:
            remedy = f"Create another, then run: {typed(home, 'token', 'revoke', token['id'])}"
            found.append(warning("secret_old", f"The token {token['id']} is {span(ages[-1])} old.", remedy))
    if (made := keyring.made_at(home)) is not None:
        ages.append(now - made)
        if ages[-1] > _OLD_SECONDS:
            remedy = f"Run: {typed(home, 'keys', 'rotate')}"
            found.append(warning("secret_old", f"The encryption key is {span(ages[-1])} old.", remedy))
    if found or ages:
        yield from found or [ok(f"The oldest secret, token or encryption key is {span(max(ages))} old.")]


def _seconds(iso: str) -> float:
    return datetime.fromisoformat(iso).timestamp()


def mail(spool: SpoolReader) -> Iterator[Finding]:
    home, found = spool.home, []
    with spool.read() as db:
        directory = Directory(db)
        for node, number, since, held, error in db.rows(
            """SELECT node, count(*), min(created_at), sum(status = 'relayed'), max(last_error) FROM deliveries
            WHERE status IN ('outbound', 'relayed') AND created_at < ? GROUP BY node""",
            db.now - _STUCK_SECONDS,
        ):
            where = node if is_url(node) else directory.node_name(node)
            message = f"{count(number, 'message')} for {where} unconfirmed, for up to {span(db.now - since)}."
            message += f" A hub holds {held:,}." * bool(held) + f" {error}" * bool(error)
            found.append(warning("mail_stuck", message, f"It is repeated until its TTL ends. Get {where} back online."))
        for agent, number, since in db.rows(
            """SELECT agent, count(*), min(created_at) FROM deliveries
            WHERE node = '' AND status = 'queued' AND created_at < ? AND expires_at > ? GROUP BY agent""",
            *(db.now - _UNREAD_SECONDS, db.now),
        ):
            name = directory.spelling("", agent)
            message = f"{count(number, 'message')} for {name} unread, for up to {span(db.now - since)}."
            message += " No agent of that name is registered." * (directory.profile("", agent) is None)
            found.append(warning("mail_unread", message, f"Start that agent, or run: {typed(home, 'poll', name)}"))
        ended = db.rows(
            """SELECT status, count(*) FROM deliveries JOIN messages ON seq = message
            WHERE status IN ('failed', 'expired', 'unconfirmed') AND NOT cleaned AND NOT notice GROUP BY status"""
        )
    if ended:
        message = f"Mail has ended without an ack: {', '.join(f'{number:,} {status}' for status, number in ended)}."
        found.append(warning("mail_failed", message, f"To see why, and what to retry: {typed(home, 'failed')}"))
    yield from found or [ok("No mail is stuck.")]
