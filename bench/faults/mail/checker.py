"""Judges plain mail, its files and its retries."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property

from faults.judge import Finding, Judge, Timeline, tally
from faults.logs import Entry
from faults.mail.history import Call, History, Look, Mail, Offer, Poll
from faults.topology import FIRST_RELEASE, HUB, ON_NATS, ONLY_BY_NATS

LOST, TWICE, ALTERED, FILES, FALSE_STATUS, RETRY = KINDS = (
    *("lost", "twice in an inbox", "altered or never sent"),
    *("files altered or missing", "false status", "retries without effect"),
)

# What docs/guides/backup.md says that a restore does
FORGOTTEN = "messages forgotten by their restored sender"
AGAIN = "messages handed out again by their restored destination"
TAKEN_BACK = "statuses taken back by a restored sender"
SENT_ANEW = "statuses taken back as their destination was restored"
UNACKED = "acks that a restore undid before a TTL or the attempts ran out"
RENOTICED = "notices given again by a restored sender"
UNRETRIED = "retries that a restore undid"

_ATTEMPTS = 3
_IN_TRANSIT = ("outbound", "relayed")
_ARRIVED = ("queued", "leased", "acked", "failed", "expired")
# A TTL travels rounded to milliseconds, and the wall clock may be slewed against the monotonic one.
_SLACK_SECONDS = 0.02


class Mails(Judge):
    kinds, roles = KINDS, ("sender", "reader", "auditor")

    def __init__(self, timeline: Timeline) -> None:
        super().__init__(timeline)
        self._history = History()

    def add(self, node: str, log: Iterable[Entry]) -> None:
        self._history.add(node, log)

    @cached_property
    def _emptied(self) -> dict[str, list[Poll]]:
        return {node: sorted(polls, key=lambda poll: poll.since) for node, polls in self._history.emptied.items()}

    def findings(self) -> Iterator[Finding]:
        for serial, mail in self._history.mail.items():
            # A message counts once for each guarantee, however often it was looked at.
            for kind, text in dict(self._judge(mail)).items():
                route = f" from {mail.batch.origin} to {mail.batch.destination}" if mail.batch else ""
                yield kind, f"no. {serial}{route} ({', '.join(set(mail.ids)) or 'no id'}): {text}"
        for node, serial, files in self._history.kept:
            if (batch := self._history.mail[serial].batch) and files != batch.files:
                yield FILES, f"no. {serial}: at the end, {node} has other files for it"

    def _judge(self, mail: Mail) -> Iterator[Finding]:
        if mail.batch is None:
            yield ALTERED, "nobody sent it"
        elif mail.batch.refused:
            yield from [(FALSE_STATUS, "its send was refused, yet it arrived")] * bool(mail.offers)
        else:
            yield from self._offers(mail)
            # A send that a kill cut short promised nothing.
            if mail.ids:
                yield from self._statuses(mail)
                yield from self._ending(mail)
                yield from self._retries(mail) if mail.retries else ()

    def _offers(self, mail: Mail) -> Iterator[Finding]:
        batch = mail.batch
        for offer in mail.offers:
            if offer.sum != mail.sum or offer.poll.node != batch.destination:
                yield ALTERED, f"{offer.poll.node} was handed something else"
            if offer.files != batch.files:
                yield FILES, f"{offer.poll.node} was handed other files"
            if offer.attempt > _ATTEMPTS * (1 + len(mail.retries)):
                yield TWICE, f"it was offered {offer.attempt} times"
            for ack in (ack for ack in mail.acks if ack.done < offer.poll.since):
                if not self.undone(AGAIN, mail, batch.destination, ack.begun, ack.done, offer.poll.at):
                    yield TWICE, "it was offered again after its ack"
        if len(ids := {*mail.ids, *(offer.id for offer in mail.offers)}) > 1:
            yield TWICE, f"it has {len(ids)} ids"
        elif len(mail.offers) > 1:
            yield from self._attempts(mail)

    def _attempts(self, mail: Mail) -> Iterator[Finding]:
        node = mail.batch.destination

        def life(offer: Offer) -> int:
            return self.timeline.life(node, offer.poll.at)

        for one, next in itertools.combinations(sorted(mail.offers, key=lambda o: (life(o), o.attempt)), 2):
            given_back = any(attempt == one.attempt and at < next.poll.at for attempt, at in mail.nacks)
            held = self.timeline.most_elapsed([node], one.poll.since, next.poll.at)
            if life(one) < life(next):
                # A lease that was held at the backup is given back, at no cost in attempts.
                is_undone = self.timeline.forgot(node, one.poll.since, one.poll.at, next.poll.at)
                if next.attempt <= one.attempt and not self.allows(
                    AGAIN, id(mail), is_undone or next.attempt == one.attempt
                ):
                    yield TWICE, f"a restore took back attempt {one.attempt}, which was before its backup"
            elif one.attempt == next.attempt:
                yield TWICE, f"two offers were attempt {one.attempt}"
            elif not given_back and held + _SLACK_SECONDS < one.poll.lease:
                yield TWICE, "it was offered again while it was leased"

    def _statuses(self, mail: Mail) -> Iterator[Finding]:
        batch, arrived = mail.batch, []
        for look in mail.looks:
            if look.status == "not found":
                if not self.undone(FORGOTTEN, mail, batch.origin, batch.at, batch.done, look.at):
                    yield LOST, "its sender's node does not know it"
            elif before := next((each for each in arrived if not self._may_follow(mail, each, look)), None):
                yield FALSE_STATUS, f"{look.status} after {before.status}"
            elif fault := self._untrue(mail, look):
                yield FALSE_STATUS, f"{look.status}, {fault}"
            if look.status in _ARRIVED and not (arrived and self._is_repeat(mail, arrived[-1], look)):
                arrived.append(look)

    def _is_repeat(self, mail: Mail, before: Look, look: Look) -> bool:
        """Whether a look tells no more than the one before it. Mail that waits is looked at thousands of times."""
        is_same = before.status == look.status and not mail.retries
        return is_same and not self.timeline.was_restored([mail.batch.origin], before.since, look.at)

    def _may_follow(self, mail: Mail, before: Look, look: Look) -> bool:
        """`acked` is final, and mail is not in transit after word from its destination."""
        batch = mail.batch
        if before.status == "acked":
            is_lawful = look.status == "acked"
        else:
            is_lawful = (
                look.status not in (*_IN_TRANSIT, "unconfirmed")
                or any(before.since < retry.done and retry.begun < look.at for retry in mail.retries)
                or self.allows(SENT_ANEW, id(mail), self.timeline.was_restored([batch.destination], batch.at, look.at))
            )
        return is_lawful or self.undone(TAKEN_BACK, mail, batch.origin, before.since, before.at, look.at)

    def _untrue(self, mail: Mail, look: Look) -> str | None:
        batch, status = mail.batch, look.status
        if status == "acked":
            return None if any(ack.begun <= look.at for ack in mail.acks) else "before any ack"
        local, ends = batch.origin == batch.destination, {batch.origin, batch.destination}
        for ack in (ack for ack in mail.acks if local and ack.done < look.since):
            if not self.undone(TAKEN_BACK, mail, batch.origin, ack.begun, ack.done, look.at):
                return "after its ack on the same node"
        if status in ("failed", "expired") and self._was_offered_after(mail, look):
            return "yet it was offered later"
        if status == "failed":
            return f"after {count} attempts" if (count := self._most_attempts(mail, look.at)) < _ATTEMPTS else None
        if status == "expired" or (status == "unconfirmed" and not local):
            return None if self._may_have_expired(mail, batch.at, look.at) else "before its TTL ended"
        if status == "queued" or (status == "leased" and local):
            return "yet a later poll emptied the inbox without it" if self._was_missing(mail, look.at) else None
        if status == "outbound" or (status == "relayed" and (HUB not in ends or ends <= set(ON_NATS))):
            return "though it is local" if local else None
        return "which this message cannot be"

    def _own_offers(self, mail: Mail) -> list[Offer]:
        """A copy under another id is a fault of its own, and no status is about it."""
        return [offer for offer in mail.offers if offer.id in mail.ids]

    def _was_offered_after(self, mail: Mail, look: Look) -> bool:
        """Whether it was, though no retry or restore came between."""
        batch = mail.batch
        for poll in (offer.poll for offer in self._own_offers(mail) if offer.poll.since > look.at):
            retries = [retry for retry in mail.retries if retry.begun < poll.at]
            if not (
                any(retry.done > look.since for retry in retries)
                or self.undone(AGAIN, mail, batch.destination, batch.at, look.at, poll.at)
                or any(self.undone(UNRETRIED, mail, batch.origin, r.begun, r.done, look.at) for r in retries)
            ):
                return True
        return False

    def _most_attempts(self, mail: Mail, at: float) -> int:
        """A reader that is killed just after a poll has used an attempt without logging it."""
        earlier = [(offer.attempt, offer.poll.since) for offer in self._own_offers(mail) if offer.poll.since < at]
        blind = self._history.blind[mail.batch.destination]
        return max(
            logged + sum(start < at and since < end for start, end in blind)
            for logged, since in earlier or [(0, mail.batch.at)]
        )

    def _may_have_expired(self, mail: Mail, since: float, at: float) -> bool:
        nodes = (mail.batch.origin, HUB, mail.batch.destination)
        return self.timeline.most_elapsed(nodes, since, at) + _SLACK_SECONDS >= mail.batch.ttl

    def _was_missing(self, mail: Mail, since: float) -> bool:
        """Whether the first poll after `since` that emptied the inbox ended before the message was ever offered."""
        batch, polls = mail.batch, self._emptied.get(mail.batch.destination, [])
        place = bisect.bisect(polls, since, key=lambda poll: poll.since)
        first = min((offer.poll.since for offer in mail.offers if offer.attempt == 1), default=-math.inf)
        return (
            place < len(polls)
            and polls[place].at < first
            and not any(retry.begun < first + 1 for retry in mail.retries)
            and not self.allows(SENT_ANEW, id(mail), self.timeline.was_restored([batch.destination], batch.at, first))
        )

    def _ending(self, mail: Mail) -> Iterator[Finding]:
        batch, status = mail.batch, mail.looks[-1].status if mail.looks else "never looked at"
        notices = self._history.notices.get(mail.ids[0], {})
        if status == "not found":
            yield from self._forgotten(mail)
        elif status != "acked" and any(self._stands(mail, ack) for ack in mail.acks):
            yield FALSE_STATUS, f"it ended as {status}, though it was acked"
        elif status not in ("acked", "failed", "expired"):
            yield LOST, f"it ended as {status}, after {len(mail.offers)} offers"
        elif not mail.offers and (status == "acked" or self._untrue(mail, mail.looks[-1])):
            yield LOST, f"it ended as {status}, and nobody was handed it"
        elif status != "acked" and not notices:
            yield LOST, f"its sender got no notice that it {status}"
        if (more := len(notices) - 1 - len(mail.retries)) > 0:
            undone = sum(self.timeline.forgot(batch.origin, batch.at, notice.at) for notice in notices.values())
            if not self.allows(RENOTICED, id(mail), more <= undone):
                yield TWICE, f"its sender got {len(notices)} notices"
        for notice in notices.values():
            if fault := self._untrue(mail, notice):
                yield FALSE_STATUS, f"a notice said {notice.status}, {fault}"

    def _stands(self, mail: Mail, ack: Call) -> bool:
        return ack.done < math.inf and not self.undone(UNACKED, mail, mail.batch.destination, ack.begun, ack.done)

    def _forgotten(self, mail: Mail) -> Iterator[Finding]:
        """What had reached another node stays there, although its sender has forgotten it."""
        batch, queued = mail.batch, next((look for look in mail.looks if look.status == "queued"), None)
        if (
            not mail.offers
            and queued
            and not self._may_have_expired(mail, batch.at, mail.looks[-1].at)
            and not self.timeline.forgot(batch.destination, batch.at, queued.at)
        ):
            yield LOST, "it had reached its destination, and nobody was handed it"

    def _retries(self, mail: Mail) -> Iterator[Finding]:
        """Each gives a new TTL and three more attempts, and its end gives another notice."""
        fault = None
        for look in mail.looks:
            done = [retry for retry in mail.retries if retry.done < look.since]
            due = _ATTEMPTS * (1 + sum(retry.status == "failed" for retry in done))
            is_over = done and look.status in ("expired", "unconfirmed")
            if done and look.status == "failed" and self._most_attempts(mail, look.at) < due:
                fault = look, f"it failed again before attempt {due}"
            elif is_over and not self._may_have_expired(mail, done[-1].begun, look.at):
                fault = look, f"it was {look.status} before its new TTL ended"
            if fault:
                break
        else:
            notices = self._history.notices.get(mail.ids[0], {})
            if look.status in ("failed", "expired") and len(notices) <= len(done):
                fault = look, f"it was retried {len(done)} times, and its sender got {len(notices)} notices"
        if fault and not self.allows(UNRETRIED, id(mail), self._is_unretried(mail, fault[0])):
            yield RETRY, fault[1]

    def _is_unretried(self, mail: Mail, look: Look) -> bool:
        """Whether a restore before a look undid a retry, or the end that the first retry was to follow."""
        batch, timeline = mail.batch, self.timeline
        ended = next(each for each in mail.looks if each.status in ("failed", "expired", "unconfirmed"))
        return any(
            timeline.forgot(node, batch.at, ended.at, look.at)
            or timeline.was_restored([node], mail.retries[0].begun, look.at)
            for node in (batch.origin, batch.destination)
        )

    @property
    def was_tried(self) -> bool:
        return any(mail.offers for mail in self._history.mail.values())

    def summary(self) -> str:
        every = self._history.mail.values()
        sent = [mail for mail in every if mail.ids and mail.looks and mail.looks[-1].status != "not found"]
        passed = Counter(status for m in sent if len(m.looks) > 1 for status in {look.status for look in m.looks})
        others = Counter(mail.batch.refused for mail in every if mail.batch and not mail.ids)
        routes = Counter((mail.batch.origin, mail.batch.destination) for mail in sent)
        parcels = [mail.batch.bytes for mail in sent if mail.batch.files and mail.offers]
        return (
            f"{len(sent):,} messages: {tally(mail.looks[-1].status for mail in sent)}\n"
            f"    {len(parcels):,} read with files of {sum(parcels) / 2**30:.2f} GiB, "
            f"{sum(len(mail.retries) for mail in sent):,} retries, "
            f"{sum(n for ends, n in routes.items() if set(ends) in ONLY_BY_NATS):,} on the routes for NATS alone, "
            f"{sum(n for ends, n in routes.items() if FIRST_RELEASE in ends):,} to or from {FIRST_RELEASE}\n"
            f"    {sum(len(m.offers) > 1 for m in sent):,} offered again, {passed['relayed']:,} seen relayed, "
            f"{passed['unconfirmed']:,} seen unconfirmed, {sum(len(mail.looks) for mail in sent):,} statuses read\n"
            f"    Besides: {others[True]:,} refused at the send, {others[False]:,} in sends that a kill cut short"
        )
