"""Checks of what a node stores: its settings, its spool, its keys and secrets, and mail that does not move."""

import math
from collections.abc import Iterator
from datetime import datetime

from agent_comm.doctor.findings import Finding, count, duration, explained, failure, note, ok, warning
from agent_comm.node import settings
from agent_comm.node.agents import secrets, tokens
from agent_comm.node.agents.directory import LOCAL, Directory, is_url
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home, typed
from agent_comm.node.mail import dead_letters, queries
from agent_comm.node.mesh import identity, keyring
from agent_comm.node.monitor import store
from agent_comm.node.settings import DAY, MIB, Settings
from agent_comm.node.spool import migrations
from agent_comm.node.spool.database import SpoolReader
from agent_comm.node.spool.reader import ReadOnlySpool

_STUCK_SECONDS = 600.0
_UNREAD_SECONDS = 3600.0
_OLD_SECONDS = 365 * DAY
_MAX_JUDGED = 1000


def config(home: Home) -> Iterator[Finding]:
    if mistakes := settings.mistakes(home.config):
        yield from (explained("failure", "bad_config", mistake) for mistake in mistakes)
        return
    # This raises for a mistake in an environment variable.
    Settings.load(home.config)
    yield ok("config.toml has no mistakes." if home.config.exists() else "No config.toml: the defaults apply.")


def spool_file(spool: ReadOnlySpool) -> Iterator[Finding]:
    """Checks the spool's file. The first finding is ok only if the other checks can read the spool."""
    home = spool.home
    restore = f"or restore a backup: {typed(home, 'restore', 'FILE', '--replace')}"
    try:
        if version := spool.version():
            spool.verify()
    except AgentCommError as error:
        if error.code != "spool_damaged":
            raise
        move = f"move {home.spool} and any -wal file away, to go on in the same mesh with an empty spool"
        remedy = f"Stop the relay and the MCP clients. Then {move}; {restore}"
        yield failure(error.code, error.message.partition(" It was left")[0], remedy)
        return
    if not version:
        remedy = f"Set AGENT_COMM_DB_PATH if it is elsewhere. Any other command starts an empty one; {restore}"
        message = f"The spool {home.spool} is missing or empty, although this node has keys."
        yield failure("spool_missing", message, remedy)
    elif version < migrations.VERSION:
        message = f"The spool is whole, but has the earlier format {version}, so its contents were not checked."
        yield warning("spool_older", message, f"Any other command migrates it, such as: {typed(home, 'upgrade')}")
    else:
        yield ok(f"{home.spool} is whole ({home.spool.stat().st_size / MIB:.1f} MiB).")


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

    def check_age(what: str, age: float, remedy: str, max_age: float = _OLD_SECONDS) -> None:
        ages.append(age)
        if age > max_age:
            found.append(warning("secret_old", f"{what} is {duration(age)} old.", remedy))

    for entry in secrets.describe(spool)["secrets"]:
        what = f"The secret of {entry['agent_id']}"
        rotate = f"Run: {typed(home, 'relay', 'rotate-secret', entry['agent_id'])}"
        left = datetime.fromisoformat(entry["expires_at"]).timestamp() - now if entry["expires_at"] else math.inf
        if left <= 0:
            found.append(failure("secret_expired", f"{what} ran out {duration(-left)} ago.", rotate))
        elif left <= secrets.policy(spool.settings).warn_days * DAY:
            found.append(warning("secret_expiring", f"{what} runs out in {duration(left)}.", rotate))
        check_age(what, entry["age_seconds"], rotate, math.inf if entry["expires_at"] else _OLD_SECONDS)
    with spool.read() as db:
        held = tokens.unlapsed(db)
    for token in held:
        remedy = f"Create another, then run: {typed(home, 'token', 'revoke', token.id)}"
        check_age(f"The token {token.id}", now - token.created_at, remedy)
    if (made := keyring.made_at(home)) is not None:
        check_age("The encryption key", now - made, f"Run: {typed(home, 'keys', 'rotate')}")
    if ages:
        yield from found or [ok(f"The oldest secret, token or encryption key is {duration(max(ages))} old.")]


def mail(spool: SpoolReader) -> Iterator[Finding]:
    home, found = spool.home, []
    with spool.read() as db:
        directory = Directory(db)
        for node, number, since, held, error in db.rows(store.UNCONFIRMED, db.now - _STUCK_SECONDS):
            where = node if is_url(node) else directory.node_name(node)
            message = f"{count(number, 'message')} for {where} unconfirmed, for up to {duration(db.now - since)}."
            message += f" A hub holds {held:,}." * bool(held) + f" {error}" * bool(error)
            found.append(warning("mail_stuck", message, f"It is repeated until its TTL ends. Get {where} back online."))
        for node, number, since in db.rows(store.UNANSWERED_CANCELS, db.now - _STUCK_SECONDS):
            where = directory.node_name(node)
            message = f"{where} has not answered {count(number, 'cancel')}, for up to {duration(db.now - since)}."
            remedy = f"Until it does, a reader there may still get that mail. Get {where} back online."
            found.append(warning("cancel_unanswered", message, remedy))
        for agent, number, since in db.rows(store.UNREAD, db.now - _UNREAD_SECONDS, db.now):
            name = directory.display_name(LOCAL, agent)
            message = f"{count(number, 'message')} for {name} unread, for up to {duration(db.now - since)}."
            message += " No agent of that name is registered." * (directory.profile(LOCAL, agent) is None)
            found.append(warning("mail_unread", message, f"Start that agent, or run: {typed(home, 'poll', name)}"))
        ended = db.rows(store.DEAD_LETTERS)
        latest = queries.undelivered_between(db, limit=_MAX_JUDGED) if ended else []
        can_retry = any(dead_letters.obstacle(directory, delivery) is None for delivery in latest)
    if ended:
        message = f"Mail has ended without an ack: {', '.join(f'{number:,} {status}' for status, number in ended)}."
        what = "why, and what to retry" if can_retry else "why, and what to do instead of a retry"
        found.append(warning("mail_failed", message, f"To see {what}: {typed(home, 'failed')}"))
    yield from found or [ok("No mail is stuck.")]
