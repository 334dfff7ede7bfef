"""`watch` for several nodes: one task follows each, and every line says where it is from."""

import asyncio
import sys
from collections.abc import Sequence

from agent_comm.cli import output, watching
from agent_comm.crypto.encoding import Json
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail.messages import Message
from agent_comm.node.monitor import tail
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Spool
from agent_comm.node.supervision import grants, merging, wire
from agent_comm.transports import supervision


def run(spool: Spool, given: Sequence[str], agent: str | None, *, everyone: bool, statuses: bool) -> None:
    asyncio.run(_Watch(spool, agent, statuses).run(given, everyone))


class _Watch:
    def __init__(self, spool: Spool, agent: str | None, statuses: bool) -> None:
        self._spool, self._agent, self._statuses = spool, agent, statuses
        self._seen = merging.Seen()

    async def run(self, given: Sequence[str], everyone: bool) -> None:
        """Watches until nobody reads the output. Raises once the last node may no longer be read."""
        with self._spool.read() as db:
            nodes, allowing = grants.chosen(db, given, everyone=everyone), set(grants.supervised(Directory(db)))
        tasks = {node: self._start(node) for node in nodes}
        watching.announce(f"the mail of {', '.join(supervision.name_of(self._spool, node) for node in nodes)}")
        while not watching.reader_has_gone():
            await asyncio.wait(tasks.values(), timeout=doorbell.LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            for node in [node for node, task in tasks.items() if task.done()]:
                try:
                    tasks.pop(node).result()
                except AgentCommError as error:
                    if node == LOCAL or not tasks:
                        raise
                    self._report("ended", supervision.name_of(self._spool, node), error)
            with self._spool.read() as db:
                before, allowing = allowing, set(grants.supervised(Directory(db)))
            for node in allowing - before - tasks.keys():
                if everyone or node in nodes:
                    tasks[node] = self._start(node)

    def _start(self, node: str) -> asyncio.Task[None]:
        name = supervision.name_of(self._spool, node)
        if node == LOCAL:
            return asyncio.create_task(
                self._this_node(tail.Tail(self._spool, self._agent, statuses=self._statuses), name)
            )
        return asyncio.create_task(self._other_node(node, name, self._spool.clock()))

    async def _this_node(self, followed: tail.Tail, name: str) -> None:
        with self._spool.doorbell(doorbell.EVERYTHING) as bell:
            while True:
                for one in (news := followed.look()):
                    if isinstance(one, tail.StatusChange):
                        self._print_change(one.to_dict(), name)
                    else:
                        self._print_message(one, name)
                await (asyncio.sleep(0) if news else bell.wait_async(watching.pause_seconds(self._statuses)))

    async def _other_node(self, node: str, name: str, since: float) -> None:
        with self._spool.read() as db:
            agent = None if self._agent is None else tail.resolve(db, self._agent)
        is_missing = False
        async for news in supervision.follow(self._spool, node, agent, statuses=self._statuses, since=since):
            if isinstance(news, AgentCommError):
                if not is_missing:
                    self._report("missing", name, news)
            else:
                if is_missing:
                    self._report("back", name)
                self._print_news(news, name)
            is_missing = isinstance(news, AgentCommError)

    def _print_news(self, news: wire.News, name: str) -> None:
        for mail in news.messages:
            message, cut = merging.message_of(mail, self._spool.settings.limits)
            self._print_message(message, name, cut)
        if news.missed_statuses:
            output.warn(f"{news.missed_statuses:,} status changes on {name} came too fast to be shown.")
        for change in news.statuses:
            self._print_change({"event": "status", **wire.to_json(change)}, name)

    def _print_message(self, message: Message, name: str, cut: bool = False) -> None:
        if not self._seen.is_new_message(shown := message.to_dict(), name):
            return
        if output.as_json():
            output.json(shown | ({"cut": True} if cut else {}) | {"node": name})
        else:
            output.frame(message, name)
            output.warn(f"The message {message.id} is cut. Read it on {name}." if cut else None)

    def _print_change(self, change: Json, name: str) -> None:
        if self._seen.is_new_status(change, name):
            watching.print_change(change | {"node": name})

    def _report(self, state: str, name: str, error: AgentCommError | None = None) -> None:
        """Says that a node is `missing`, is `back`, or has `ended` its part."""
        if output.as_json():
            about = supervision.missing_node(name, error) if error else {"node": name}
            output.json({"event": "node", "state": state, **about})
        elif error is None:
            print(f"{name} is back.", file=sys.stderr)
        else:
            outlook = (
                "is missing, and its mail follows when it is back" if state == "missing" else "is no longer watched"
            )
            output.warn(f"{name} {outlook}. {error.message}")
