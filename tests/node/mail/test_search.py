import contextlib
import sqlite3

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_comm.node.agents import registry, rename
from agent_comm.node.mail import dead_letters, inbox, queries, retention, search, search_index, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mesh import identity
from support.homes import open_home

MAIL = [
    "Le café est fermé",
    "The cafe opens at 09:30, says config.toml",
    'He said "ship it" AND left; NEAR(a b) title:x -y ^z *',
    "明日の会議は東京で行います",
    "ship\n   the export, then it is done",
    "a\0b ＦＵＬＬ width Straße 🌊",
]
FOUND = {
    "cafe": [1, 0],
    "CAFÉ": [0],
    "cafe\u0301 ferme": [0],
    "09:30": [1],
    "onfig.to": [1],
    "it ship": [4, 2],
    '"ship it"': [2],
    "“ship the”": [4],
    '"ship': [2],
    '"': [2],
    "AND NEAR( title: -y ^z *": [2],
    "cafe OR ship": [],
    "東京": [3],
    "会議は": [3],
    "full strasse": [5],
    "🌊": [5],
    "a\0b width": [5],
}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """Two short messages fill a part, or a stretch of unindexed mail."""
    monkeypatch.setattr(search_index, "_STRETCH", 1)
    monkeypatch.setattr(search_index, "MIN_PART", 1)
    monkeypatch.setattr(search_index, "MAX_PART", 1000)


def store(spool, bodies, **options):
    registry.register(spool, "bob")
    return [sent.id for sent in send.send_many(spool, "ana", [Draft("bob", body, **options) for body in bodies])]


def index(spool):
    search_index.extend(spool, lambda: True)
    return [part.file for part in search_index.parts(spool) if part.file]


def ids(spool, text, limit=50):
    return [message["id"] for message in search.search(spool, text, limit)["messages"]]


def indexed_trigrams(spool):
    found = set()
    for file in spool.home.beside_spool("-search").iterdir():
        with contextlib.closing(sqlite3.connect(file)) as part:
            part.execute("CREATE VIRTUAL TABLE temp.words USING fts5vocab(main, mail, row)")
            found |= {row[0] for row in part.execute("SELECT term FROM words")}
    return found


@pytest.mark.parametrize("indexed", [False, True])
def test_whatever_is_typed_is_looked_for_with_or_without_the_index(spool, indexed):
    sent = store(spool, MAIL)
    assert not indexed or len(index(spool)) == 3
    assert {text: [sent.index(id) for id in ids(spool, text)] for text in FOUND} == FOUND
    assert ids(spool, "cafe", 1) == [sent[1]]


@pytest.mark.parametrize("indexed", [False, True])
def test_a_whole_name_finds_the_mail_from_and_to_that_agent(spool, indexed):
    with spool.write() as tx:
        identity.rename(tx, "desk")
    for name in ("ana", "bob", "Zoë", "q"):
        registry.register(spool, name)
    mail = [("ana", "bob", "export"), ("bob", "Zoë", "done"), ("q", "ana", "ask bob"), ("Zoë", "*", "export done")]
    sent = [send.send(spool, sender, Draft(to, body)).id for sender, to, body in mail]
    assert not indexed or index(spool)
    rename.rename(spool, "q", "quinn")
    registry.deregister(spool, "ana")
    expected = {
        "bob": [3, 2, 1, 0],
        '"bob"': [2],
        "@BOB export": [3, 0],
        "bob@desk": [3, 1, 0],
        "bob@laptop": [],
        "ana": [3, 2, 0],
        "ana bob ask": [2],
        "zoë": [3, 1],
        "quinn": [3, 2],
        "quin": [],
    }
    assert {text: [sent.index(id) for id in ids(spool, text)] for text in expected} == expected


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("text", ["note", "bob", "ana"])
def test_a_search_goes_on_before_any_of_its_hits(spool, indexed, text):
    newest_first = store(spool, [f"note {number}" for number in range(7)])[::-1]
    assert not indexed or index(spool)
    for place, id in enumerate(newest_first):
        found = search.search(spool, text, 3, before=id)["messages"]
        assert [message["id"] for message in found] == newest_first[place + 1 : place + 4]


@settings(max_examples=25)
@given(body=st.text(min_size=8, max_size=30), start=st.integers(0, 4))
def test_the_index_never_changes_a_result(tmp_path_factory, body, start):
    with contextlib.closing(open_home(tmp_path_factory.mktemp("home"))) as spool:
        store(spool, [f"{body} ok"])
        text = f"{body[start:]} ok"
        before = ids(spool, text)
        assert index(spool) and ids(spool, text) == before


def test_the_index_spares_reading_mail_that_cannot_match_and_later_mail_is_found_too(spool):
    store(spool, MAIL)
    index(spool)
    clues = [search_index.Clue(["export"], ["export"], set())]
    read = [row["body"] for part in search_index.parts(spool) for row in search_index.narrowed(spool, part, clues)]
    assert read == [MAIL[4]]
    (late,) = store(spool, ["x"], subject="Late", payload_data={"größe": "export"})
    assert ids(spool, "export")[0] == late and ids(spool, "late GRÖSSE") == [late]


def test_a_snippet_shows_the_match_on_one_line(spool):
    store(spool, ["Straße ﬁ " * 300 + "the\nneedle lies here " + "hay " * 300], subject="Haystack")
    snippet = search.search(spool, "NEEDLE")["messages"][0]["snippet"]
    assert "the needle lies here" in snippet[:60] and snippet[0] == snippet[-1] == "…" and len(snippet) < 130


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:5000], lambda data: b"junk" * 9000])
def test_a_damaged_part_loses_no_result_and_is_made_anew(spool, damage):
    sent = store(spool, MAIL)
    first = index(spool)[0]
    whole = first.read_bytes()
    first.write_bytes(damage(whole))
    assert ids(spool, "cafe") == [sent[1], sent[0]]
    assert index(spool)[0].read_bytes() == whole


def test_search_works_where_no_index_can_be_written(spool):
    sent = store(spool, MAIL)
    spool.home.beside_spool("-search").touch()
    assert (index(spool), ids(spool, "export")) == ([], [sent[4]])


def test_a_new_epoch_starts_a_new_index(spool):
    store(spool, MAIL)
    before = index(spool)
    with spool.write() as tx:
        identity.start_epoch(tx, identity.load_keys(tx))
    assert len(index(spool)) == 3 and not any(file.exists() for file in before)


def test_text_that_clean_up_removed_leaves_the_index_with_it(spool, clock):
    (gone,) = store(spool, ["zqx secret"], ttl_hours=1)
    kept = store(spool, MAIL)
    inbox.ack(spool, "bob", [message.id for message in inbox.poll(spool, "bob", 1)])
    index(spool)
    assert ids(spool, "zqx") == [gone] and "zqx" in indexed_trigrams(spool)
    clock.advance(7200)
    assert retention.cleanup(spool) == 1
    assert "zqx" not in indexed_trigrams(spool) and "exp" in indexed_trigrams(spool)
    assert (ids(spool, "zqx"), ids(spool, "fermé")) == ([], [kept[0]])


def test_a_clean_up_during_indexing_leaves_no_text_behind(spool, clock, monkeypatch):
    store(spool, ["zqx secret"], ttl_hours=1)
    clock.advance(7200)
    build = search_index._built
    monkeypatch.setattr(search_index, "_built", lambda *given: (retention.cleanup(spool), build(*given))[1])
    index(spool)
    assert "zqx" not in indexed_trigrams(spool)


def test_cleaned_mail_that_its_sender_retries_is_found_again(network):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("bob")
    network.settle()
    id = laptop.send("ana", "bob@desk", "second wind", ttl_hours=1)
    desk.send("bob", "bob", "later", ttl_hours=99)
    network.settle()
    desk.send("bob", "bob", "later still", ttl_hours=99)
    network.settle(rounds=1, seconds=7200)
    network.settle()
    assert retention.cleanup(desk.spool) == 1
    assert index(desk.spool) and ids(desk.spool, "wind") == []
    dead_letters.retry(laptop.spool, id)
    network.settle()
    assert ids(desk.spool, "wind") == [id]


def test_the_command_takes_loose_words_and_builds_the_index(node):
    sent = store(node.spool, MAIL)
    assert [message["id"] for message in node.json("search", "export", "ship")["messages"]] == [sent[4]]
    assert search_index.parts(node.spool)[0].file.stat().st_mode & 0o077 == 0
    assert node.cli("search", "--", "-y").out.splitlines()[1].endswith("title:x -y ^z *")


def test_a_payloads_strings_are_found_as_written_and_not_as_json_escapes_them(spool):
    data = {"path": "C:\\new\\table.txt", "log": 'ship\nit\t"now"', "who": "Zoë 🌊"}
    sent = store(spool, ["see payload"], payload_data=data)
    for _ in range(2):
        for text in ("C:\\new\\table", '"ship it"', 'now"', "zoë 🌊"):
            assert ids(spool, text) == sent, text
        assert ids(spool, "nit") == []
        assert index(spool)


def test_a_search_that_is_soon_satisfied_looks_up_few_recipients(spool, monkeypatch):
    store(spool, ["common"] * 50)
    looked_up, sent_to = [], queries.sent_to
    monkeypatch.setattr(queries, "sent_to", lambda *given: looked_up.extend(rows := sent_to(*given)) or rows)
    assert search.search(spool, "common bob", 3)["count"] == 3
    assert len(looked_up) < 10
