import pytest

from agent_comm.relay.dashboard import markdown
from agent_comm.relay.dashboard.markdown import tree


def text_of(nodes):
    return "".join(node if isinstance(node, str) else text_of(node[2:]) for node in nodes)


def kinds_of(nodes):
    return {kind for node in nodes if not isinstance(node, str) for kind in (node[0], *kinds_of(node[2:]))}


def test_code_lists_tables_and_single_line_breaks_are_kept():
    assert tree("one\r\n**two** `a<b`\n\n```sh\nrm  -r x\n\n```\n3. c\n\n|n|\n|-:|\n|1|") == [
        ["p", {}, "one", ["br", {}], ["strong", {}, "two"], " ", ["code", {}, "a<b"]],
        ["pre", {"label": "sh"}, "rm  -r x\n"],
        ["ol", {"start": 3}, ["li", {"value": 3}, "c"]],
        [
            *("table", {}),
            ["thead", {}, ["tr", {}, ["th", {"align": "right"}, "n"]]],
            ["tbody", {}, ["tr", {}, ["td", {"align": "right"}, "1"]]],
        ],
    ]


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script> <b onclick=x>b</b> <!-- note -->",
        "&lt; &#x202e;",
        '![a cat](https://example.org/cat.png "title")',
        "![](data:image/png;base64,AAAA)",
        "[a](javascript:alert(1)) [b](JaVaScRiPt:x) [c](/dashboard/) [d](//example.org) <file:///etc/hosts>",
        "[note]: mailto:nobody",
        "see __init__.py and snake_case_name",
    ],
)
def test_markup_images_and_other_schemes_stay_the_text_that_they_are(text):
    assert (kinds_of(tree(text)), text_of(tree(text))) == ({"p"}, text)


@pytest.mark.parametrize(
    ("text", "href"),
    [
        ("[docs](https://example.org/ä?b=c)", "https://example.org/ä?b=c"),
        ("<ada@example.org>", "mailto:ada@example.org"),
        ("See https://example.org/pull/7.", "https://example.org/pull/7"),
        ("(at http://example.org/A_(b)), then", "http://example.org/A_(b)"),
        ("[https://example.com](https://example.org)", "https://example.org"),
    ],
)
def test_a_link_leads_where_it_was_written_to(text, href):
    (link,) = [node for node in tree(text)[0][2:] if not isinstance(node, str)]
    assert link[:2] == ["a", {"href": href}] and kinds_of(link[2:]) == set()


def test_a_table_that_would_lose_cells_is_shown_as_it_was_written():
    table = "| step |\n|---|\n| `ls | xargs rm` |"
    assert tree(f"{table}\n\nend") == [["pre", {}, table], ["p", {}, "end"]]


def test_a_carriage_return_does_not_pass_for_a_line_break():
    assert tree("```\na\rb\n```") == [["pre", {}, "a␍b"]]


@pytest.mark.parametrize(
    "text",
    [
        ">" * 5000 + " deep",
        "- " * 5000 + "deep",
        "*a **b " * 2000 + "b** a*" * 2000,
        "a\n" * 40_000,
        "|a" * 250 + "\n" + "|-" * 250 + "\n" + "|\n" * 250,
        "a" * (markdown.MAX_CHARACTERS + 1),
    ],
    ids=["quotes", "lists", "emphasis", "lines", "cells", "length"],
)
def test_text_that_is_too_deep_or_large_comes_whole_and_unparsed(text):
    assert tree(text) == [["plain", {}, text]]


def test_parsing_ends_when_its_time_is_up(monkeypatch):
    monkeypatch.setattr(markdown, "_SECONDS", -1)
    assert tree("*a*") == [["plain", {}, "*a*"]]


def test_the_messages_of_one_view_share_a_time_and_the_newest_come_first(monkeypatch):
    clock, messages = [0.0], [{"body": "*a*"} for _ in range(3)]
    monkeypatch.setattr(markdown.time, "thread_time", lambda: clock[0])

    def slowly(text):
        clock[0] += 0.6
        return tree(text)

    monkeypatch.setattr(markdown, "tree", slowly)
    markdown.parse_bodies(messages)
    assert [each["body"][0][0] for each in messages] == ["plain", "p", "p"]
