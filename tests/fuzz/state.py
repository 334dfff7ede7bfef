"""The files of an agent's folder. Each input is read as every one of them, in every format, and again as UTF-16."""

import contextlib

from agent_comm.crypto.encoding import dumps, levels
from agent_comm.node.agent_state import queries, readers
from agent_comm.node.agent_state.folder import Folder
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from support.forge import FILES, SAMPLES, Forge, log, tick

NAMED = {"json": "any.json", "lines": "any.jsonl", "text": "any.txt"}
WORDS = (
    *("\n### Status\n", "\n|-|-|\n", "| Status | ", "\n**H-2: b**\n", "\n- H-3: c\n  - Status: ", "\u2705 ", "Day 9: "),
    *("[[[[[[[[", "]]]]]]]]", "NaN", "9" * 20, '{"tip": ', '"fees_sat_vb": '),
    *("\n## H-1: a\n", "\n### H2 ", "\n- **Status", "**:", "(Day 3)", "\n  - ", "\n> ", "\n```\n", "<!--", "-->"),
    *(
        "not ",
        "CONFIRM",
        "falsified",
        "weak ",
        "Balance: ",
        " sats",
        "1,000",
        "2.5k",
        "1.5 M ",
        " -> ",
        "\u0130",
        "\u212a",
    ),
    *("\u0663", "\xb2", "1e999", "\r", "\r\n", "\ufeff", "\x1a", "\0", "}\n{", "\\ud800", "0001-01-01T00:00+23:00"),
)


@contextlib.contextmanager
def target(folder):
    forge = Forge(folder / "forge")
    with contextlib.closing(open_spool(Home(folder / "home"))) as spool:

        def read(content):
            for name in (*FILES.values(), *NAMED.values()):
                forge.write(name, content)
            for query in (*map(queries.Query.of, FILES), *map(queries.Query.of_file, NAMED)):
                result = readers.read(spool, Folder(forge.path, spool.home, named=NAMED), query)
                assert len(dumps(query.fit(result, 2000)).encode().decode()) <= 2000, result
                assert len(list(levels(result))) <= query.source.depth, result
                assert result.get("cause", "damaged") == "damaged", result

        def check(data):
            # The readers wait to see whether an empty file is being written.
            if data:
                read(data)
                if len(data) % 4 == 0:
                    read(data.decode(errors="replace").encode("utf-16"))

        samples = SAMPLES | {queries.TICKS: log(tick(1), tick(2, hour_utc=None), tick(3, ts=1.8e12))}
        yield [text.encode() for text in (*samples.values(), dumps(tick(4, hour_utc=None)))], check
