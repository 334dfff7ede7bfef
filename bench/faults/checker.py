"""Judges a run by its logs and by SQLite's own checks. It imports nothing of the product.

To judge a kept run again: PYTHONPATH=bench python -m faults.checker FOLDER
"""

import bisect
import contextlib
import gc
import itertools
import sqlite3
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults import job_checker
from faults.history import History, Look, Mail

LOST, TWICE, ALTERED, FALSE_STATUS, DAMAGED, CRASHED = KINDS = (
    *("lost", "twice in an inbox", "altered or never sent"),
    *("false status", "damaged spools", "crashes"),
)

Finding = tuple[str, str]

_ATTEMPTS = 3
_HUB = "hub"
_IN_TRANSIT = ("outbound", "relayed")
_ARRIVED = ("queued", "leased", "acked", "failed", "expired")
# A TTL travels rounded to milliseconds, and the wall clock may be slewed against the monotonic one.
_SLACK_SECONDS = 0.02
_SHOWN = 5


class Checker:
    def __init__(self, history: History) -> None:
        self._history = history
        self._emptied = {node: sorted(polls, key=lambda p: p.since) for node, polls in history.emptied.items()}

    def findings(self) -> Iterator[Finding]:
        for serial, mail in self._history.mail.items():
            # A message counts once for each guarantee, however often it was looked at.
            for kind, text in dict(self._judge(mail)).items():
                route = f" from {mail.batch.origin} to {mail.batch.destination}" if mail.batch else ""
                yield kind, f"no. {serial}{route} ({', '.join(set(mail.ids)) or 'no id'}): {text}"
        for crash in self._history.crashes:
            yield CRASHED, crash

    def _judge(self, mail: Mail) -> Iterator[Finding]:
        if mail.batch is None or mail.batch.refused:
            if mail.offers:
                yield (
                    (FALSE_STATUS, "its send was refused, yet it arrived")
                    if mail.batch
                    else (ALTERED, "nobody sent it")
                )
            return
        if mail.offers:
            yield from self._offers(mail)
        # A send that a kill cut short promised nothing.
        if mail.ids:
            yield from self._statuses(mail)
            yield from self._ending(mail)

    def _offers(self, mail: Mail) -> Iterator[Finding]:
        ids = set(mail.ids)
        for offer in mail.offers:
            ids.add(offer.id)
            if offer.sum != mail.sum or offer.poll.node != mail.batch.destination:
                yield ALTERED, f"{offer.poll.node} was handed something else"
            if offer.poll.since > mail.ack_done:
                yield TWICE, "it was offered again after its ack"
            if offer.attempt > _ATTEMPTS:
                yield TWICE, f"it was offered {offer.attempt} times"
        if len(ids) > 1:
            yield TWICE, f"it has {len(ids)} ids"
        elif len(mail.offers) > 1:
            for one, next in itertools.pairwise(sorted(mail.offers, key=lambda offer: offer.attempt)):
                given_back = any(attempt == one.attempt and at < next.poll.at for attempt, at in mail.nacks)
                held = self._history.most_elapsed([one.poll.node], one.poll.since, next.poll.at)
                if one.attempt == next.attempt:
                    yield TWICE, f"two offers were attempt {one.attempt}"
                elif not given_back and held + _SLACK_SECONDS < one.poll.lease:
                    yield TWICE, "it was offered again while it was leased"

    def _statuses(self, mail: Mail) -> Iterator[Finding]:
        seen: set[str] = set()
        for look in mail.looks:
            if look.status == "not found":
                yield LOST, "its sender's node does not know it"
            elif "acked" in seen and look.status != "acked":
                yield FALSE_STATUS, f"{look.status} after acked, which is final"
            elif look.status in (*_IN_TRANSIT, "unconfirmed") and seen.intersection(_ARRIVED):
                yield FALSE_STATUS, f"{look.status} after word from its destination"
            elif fault := self._untrue(mail, look):
                yield FALSE_STATUS, f"{look.status}, {fault}"
            seen.add(look.status)

    def _untrue(self, mail: Mail, look: Look) -> str | None:
        batch, status = mail.batch, look.status
        if status == "acked":
            return "before any ack" if look.at < mail.ack_begun else None
        local = batch.origin == batch.destination
        if local and look.since > mail.ack_done:
            return "after its ack on the same node"
        # A copy under another id is a fault of its own, and this status is not about it.
        offers = [offer for offer in mail.offers if offer.id in mail.ids]
        if status in ("failed", "expired") and any(offer.poll.since > look.at for offer in offers):
            return "yet it was offered later"
        if status == "failed":
            earlier = [(offer.attempt, offer.poll.since) for offer in offers if offer.poll.since < look.at]
            logged, since = max(earlier, default=(0, batch.at))
            # A reader that is killed just after a poll has used an attempt without logging it.
            unlogged = sum(start < look.at and since < end for start, end in self._history.blind[batch.destination])
            return f"after {logged} attempts" if logged + unlogged < _ATTEMPTS else None
        if status == "expired" or (status == "unconfirmed" and not local):
            return None if self._may_have_expired(mail, look.at) else "before its TTL ended"
        if status == "queued" or (status == "leased" and local):
            return "yet a later poll emptied the inbox without it" if self._was_missing(mail, look.at) else None
        if status == "outbound" or (status == "relayed" and _HUB not in (batch.origin, batch.destination)):
            return "though it is local" if local else None
        return "which this message cannot be"

    def _may_have_expired(self, mail: Mail, at: float) -> bool:
        batch = mail.batch
        nodes = (batch.origin, _HUB, batch.destination)
        return self._history.most_elapsed(nodes, batch.at, at) + _SLACK_SECONDS >= batch.ttl

    def _was_missing(self, mail: Mail, since: float) -> bool:
        """Whether the first poll after `since` that emptied the inbox ended before the message was ever offered."""
        polls = self._emptied.get(mail.batch.destination, [])
        place = bisect.bisect(polls, since, key=lambda poll: poll.since)
        first = [offer for offer in mail.offers if offer.attempt == 1]
        return bool(first) and place < len(polls) and polls[place].at < first[0].poll.since

    def _ending(self, mail: Mail) -> Iterator[Finding]:
        status = mail.looks[-1].status if mail.looks else "never looked at"
        notices = self._history.notices.get(mail.ids[0], {})
        if mail.ack_done < float("inf") and status != "acked":
            yield FALSE_STATUS, f"it ended as {status}, though it was acked"
        elif status not in ("acked", "failed", "expired", "not found"):
            yield LOST, f"it ended as {status}, after {len(mail.offers)} offers"
        elif not mail.offers and status != "not found" and (status == "acked" or self._untrue(mail, mail.looks[-1])):
            yield LOST, f"it ended as {status}, and nobody was handed it"
        elif status in ("failed", "expired") and not notices:
            yield LOST, f"its sender got no notice that it {status}"
        if len(notices) > 1:
            yield TWICE, f"its sender got {len(notices)} notices"
        for notice in notices.values():
            if fault := self._untrue(mail, notice):
                yield FALSE_STATUS, f"a notice said {notice.status}, {fault}"


def damage(spool: Path) -> list[str]:
    try:
        with contextlib.closing(sqlite3.connect(f"{spool.as_uri()}?mode=rw", uri=True)) as connection:
            connection.execute("PRAGMA cache_size = -200000")
            faults = [text for (text,) in connection.execute("PRAGMA integrity_check") if text != "ok"]
            faults += [
                f"a row of {row[0]} lacks its {row[2]}" for row in connection.execute("PRAGMA foreign_key_check")
            ]
    except sqlite3.DatabaseError as error:
        faults = [str(error)]
    return [f"{spool.parent.name}: {fault}" for fault in faults]


def _tracebacks(logs: Path) -> Iterator[str]:
    for path in sorted(logs.glob("*.err")):
        _, found, rest = path.read_text(errors="replace").partition("Traceback")
        if found:
            yield f"{path.name}: {found}{rest[:3000]}"


def _summary(history: History) -> str:
    sent = [mail for mail in history.mail.values() if mail.ids]
    endings = Counter(mail.looks[-1].status for mail in sent if mail.looks)
    passed = Counter(status for mail in sent if len(mail.looks) > 1 for status in {look.status for look in mail.looks})
    others = Counter(mail.batch.refused for mail in history.mail.values() if mail.batch and not mail.ids)
    return (
        f"{len(sent):,} messages: {', '.join(f'{count:,} {status}' for status, count in endings.most_common())}\n"
        f"On the way: {sum(len(m.offers) > 1 for m in sent):,} offered again, {passed['relayed']:,} seen relayed, "
        f"{passed['unconfirmed']:,} seen unconfirmed, {sum(len(mail.looks) for mail in sent):,} statuses read\n"
        f"Besides: {others[True]:,} refused at the send, {others[False]:,} in sends that a kill cut short"
    )


def main(folder: Path) -> int:
    found: dict[str, list[str]] = defaultdict(list)
    # Millions of small objects, and no cycle among them
    gc.disable()
    with ThreadPoolExecutor(2) as pool:
        homes = sorted((folder.resolve() / "homes").iterdir())
        damaged = pool.map(damage, [home / "coordination.db" for home in homes])
        history = History.read(folder / "logs")
        jobs = job_checker.Jobs.read(folder / "logs")
        for kind, text in itertools.chain(Checker(history).findings(), jobs.findings()):
            found[kind].append(text)
        found[DAMAGED] += itertools.chain(*damaged)
    found[CRASHED] += _tracebacks(folder / "logs")
    gc.enable()
    print(_summary(history), jobs.summary(), sep="\n")
    for kind in (*KINDS, *job_checker.KINDS):
        print(f"{kind}: {len(found[kind]):,}", *found[kind][:_SHOWN], sep="\n    ")
    was_tried = all(any(one.offers for one in each.values()) for each in (history.mail, jobs.jobs))
    passed = was_tried and not any(found.values())
    print("Every guarantee held." if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
