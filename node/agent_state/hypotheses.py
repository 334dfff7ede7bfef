"""Reading the hypotheses in a Markdown file, each with a label for the verdict in its latest status.

A CommonMark parser finds the blocks, so code fences and wrapped lines are read as they would be displayed.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

from markdown_it import MarkdownIt, rules_block
from markdown_it.rules_block import StateBlock

from agent_comm.crypto.encoding import Json
from agent_comm.node.agent_state import parsing
from agent_comm.node.agent_state.folder import Folder
from agent_comm.node.agent_state.queries import damaged
from agent_comm.node.settings import MIB

UNTESTED = "untested"
INCONCLUSIVE = "inconclusive"
PARTIAL = "partial-confirm"
CONFIRMED = "confirmed"
REFUTED = "refuted"
UNKNOWN = "unknown"

_MAX_BYTES = 2 * MIB
# No-break spaces come with text that was copied from a web page, and to Markdown they are letters.
_SPACES = str.maketrans("\u00a0\u2007\u202f\u3000", "    ")

_HEADING = re.compile(
    r"""[*_`]* (?P<id> H (?:[-‐‑–][A-Z0-9]+){0,6}? [-‐‑–]? \d+ (?:\.\d+)* [a-z]? ) [*_`]*
    (?: \s?[:：] | \s[-–—]+\s | [–—] | \.\s | $ | (?P<bare>\s) ) (?:[*_]{2}\s)? (?P<title>.*)""",
    re.IGNORECASE | re.VERBOSE,
)
_FIELD = re.compile(
    r"""(?:\[[ x]\]\s)? (?:
        (?P<mark> \*{1,3} | _{1,3} ) (?P<bold> (?:test|prediction|status) (?![^\W_]) [^*]{0,200}? ) (?P=mark)
        (?P<aside> \s?\([^()]{0,200}\) (?=\s?[:：]) )? (?P<colon> \s?[:：] | \s[-–—]\s )?
      | (?P<plain> (?:test|prediction|status) (?:\s?\([^()]{0,200}\))? ) \s?[:：]
    ) (?P<value>.*)""",
    re.IGNORECASE | re.VERBOSE,
)
# A name up to its colon, where a colon in brackets or in a time does not count
_NAME = re.compile(r"((?:\([^()]*\)|\d:\d|[^:：])*+)[:：]?(.*)")
_KIND = re.compile(r"(test|prediction)\s?(?:\(.*\))?$|(status)(?! quo| code)", re.IGNORECASE)


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b", re.IGNORECASE | re.VERBOSE)


# The wording of a status. Each group of _VERDICT is named for its label.
_IN_PART = r"partial(?:ly)? | partly | in\ part | weak(?:ly)?(?!\ form) | mostly | largely | somewhat | semi | half"
_VERDICT = _words(
    rf"""
    (?P<untested> un\ ?tested | (?:not|never)\ (?:yet\ )?(?:been\ )?(?:tested|run|started|measured)
        | (?:yet\ )?to\ be\ tested | no\ (?:data|results?|tests?)\ yet | (?:awaiting|needs)\ test(?:ing|s)? )
    | (?P<inconclusive> inconclusive | not\ conclusive | indeterminate | undetermined | undecided | unclear | ambiguous
        | un\ ?(?:confirmed|verified|proven|refuted|supported) | (?:insufficient|not\ enough)\ (?:data|evidence)
        | too\ early | no\ verdict | mixed\ (?:results?|evidence) )
    | (?P<refuted> (?:confirmed|prove[dn])\ (?:to\ be\ )?(?:false|wrong) | refut(?:e[ds]?|ation)
        | falsif(?:y|ie[ds]|ication) | dis(?:prove[dns]?|confirm(?:ed|s)?) | rejected | invalidated | debunked
        | contradicted | busted | (?:does|did)(?:\ not|n't)\ hold )
    | (?P<confirmed> (?:re)?confirm(?:ed|s|ation)? | validated | verified | prove[dn] | supported | corroborated
        | upheld | (?<=partial\ )support )
    | ^\W* (?: (?P<alone_partial> {_IN_PART} ) | (?P<alone_inconclusive> mixed )
        | (?P<alone_untested> pending | todo ) ) (?=\W*$)
    """
)

_SENTENCE = re.compile(r"(?<=[.!])\s")
_CLAUSE = re.compile(
    r"[,;:?()\[\]—–|]|\b(?=(?:but|and|so|though|although|however|because|since|after|despite)\b)", re.I
)
_DENIED = _words(
    r"""not(?!\ only) | no(?!\ doubt) | non | never | neither | nor | cannot | \w+n't | without | unable
    | fail(?:s|ed)?\ to | yet\ to | far\ from | hardly | impossible | nothing"""
)
_SUPPOSED = _words(
    r"""if | unless | whether | until | once\ it | when | will | would | could | should | may | might | can\ be | must
    | to\ be | to$ | expect(?:s|ing)? | hop(?:e|es|ing) | needs? | requires? | awaiting | pending | almost | nearly"""
)
_PAST = _words(
    r"""was | were | had | previous(?:ly)? | earlier | formerly | initially | originally | at\ first | used\ to | once
    | until | prior | old | yesterday | last\ (?:week|month|time) | looked | seemed"""
)
_LEFT_BEHIND = _words(r"(?:from | after | despite | overturn\w* | revers\w+ | supersed\w+) (?:\ \w+){0,2} $")
_PRESENT = _words(r"(?<!until\ ) (?:now | today) | currently | finally | ultimately | then | later | no\ longer")
_CHANGE = re.compile(r"->|=>|[→⇒➜]|\b(?:(?:up|down)graded|changed|revised|moved|flipped) to\b", re.I)
_FROM_TO = re.compile(r"\b(?:(?:up|down)graded|changed|revised|moved|flipped|went) from ([^,;.]{1,40}?) to\b", re.I)
_ELSEWHERE = _words(r"H\ (?:[a-z]+\ )?\d+ | null\ hypothesis | the\ null")
_OTHER_SUBJECT = _words(r"(?:the | our | its | their) \ (?!hypothesis | prediction | claim | thesis) \w+")
_DAY = re.compile(r"\b(?:day|tick|run|week) (\d{1,9})\b", re.I)
_PARTLY = _words(_IN_PART)
_THEN_PARTLY = re.compile(
    r"[\s,(:—–]*(?:but )?(?:only )?(?:partial(?:ly)?|partly|in part|weakly)\s*(?:$|[^\w\s]|(?:for|on|in|by)\b)", re.I
)
_THEN_NO = re.compile(r"\s*[:?]\s*(?:no|not yet|false)\s*(?:$|[.,;])", re.I)
# How many words before a verdict can still deny or weaken it
_LOOKBACK_WORDS = 5


@dataclass
class _Hypothesis:
    id: str
    title: str
    level: int
    fields: dict[str, list[tuple[str, str]]] = field(default_factory=lambda: defaultdict(list))

    def to_dict(self) -> Json:
        statuses = self.fields["status"]
        context, status = statuses[-1] if statuses else (None, None)
        return {
            "id": parsing.text(self.id),
            "title": parsing.text(self.title),
            **{k: parsing.text(self.fields[k][0][1]) if self.fields[k] else None for k in ("test", "prediction")},
            "status_history_count": len(statuses),
            "latest_status_context": context,
            "latest_status": parsing.text(status),
            "latest_status_label": label(parsing.text(status) or "") if statuses else UNTESTED,
        }


def read(folder: Folder, name: str) -> Json:
    text = folder.text(name, _MAX_BYTES)
    if "\0" in text:
        raise damaged(name, "it is not text")
    hypotheses = [hypothesis.to_dict() for hypothesis in _parse(text.translate(_SPACES))]
    counts = Counter(hypothesis["latest_status_label"] for hypothesis in hypotheses)
    found = {"hypotheses": hypotheses, "counts": dict(counts), "total": len(hypotheses)}
    return found if hypotheses else found | {"warning": f'{name} has no heading such as "## H-1: title".'}


def _parse(text: str) -> list[_Hypothesis]:
    hypotheses: list[_Hypothesis] = []
    current: _Hypothesis | None = None
    in_fields = False
    for level, words in _blocks(text):
        if not level:
            if current and in_fields and (found := _field(words)):
                current.fields[found[0]].append(found[1:])
            continue
        heading = _HEADING.fullmatch(words)
        # "H2 results" is an ordinary heading, and so is "H-1 notes" beside H-1 itself.
        bare = heading and heading["bare"]
        if heading and not (bare and ("-" not in heading["id"] or (current and current.id == heading["id"]))):
            wholly_bold = words.startswith("**") and words.count("**") == 2
            title = heading["title"].removesuffix("**") if wholly_bold else heading["title"]
            current, in_fields = _Hypothesis(heading["id"], title.strip(), level), True
            hypotheses.append(current)
        elif current and level > current.level:
            in_fields = bool(re.search(r"\b(status|results?|updates?|history|log|tests?|day \d+)\b", words, re.I))
        else:
            current = None
    return hypotheses


def _field(words: str) -> tuple[str, str, str] | None:
    """The kind, the name as written, and the value of a field such as `**Status (Day 3)**: confirmed`."""
    match = _FIELD.fullmatch(words)
    named = match and _NAME.fullmatch(match["bold"] or match["plain"])
    if not (match and named):
        return None
    name = (named[1].strip() + (match["aside"] or "")).strip()
    if (kind := _KIND.match(name)) is None:
        return None
    # What follows a colon inside the bold belongs to the value.
    value = f"{named[2]}{match['colon'] or ''}{match['value']}" if named[2].strip() else match["value"]
    return (kind[1] or kind[2]).lower(), name, value.strip()


def _blocks(text: str) -> Iterator[tuple[int, str]]:
    """Headings with their level, and bullets and paragraphs with level 0, each on one line. Quotations are left out."""
    quoted = 0
    waiting: tuple[int, str] | None = None
    for opening, token in pairwise(_parser().parse(text)):
        quoted += {"blockquote_open": 1, "blockquote_close": -1}.get(opening.type, 0)
        if token.type != "inline" or quoted:
            continue
        if opening.type == "heading_open":
            parts = [(int(opening.tag[1]), " ".join(token.content.split()))]
        else:
            # Fields that are written without bullets, one a line, make a single paragraph.
            lines = re.split(r"\n[ \t]*(?:[•–]\s*|(?=\*\*(?i:test|prediction|status)\b))", token.content)
            parts = [(0, " ".join(line.lstrip("•–").split())) for line in lines]
        for level, words in parts:
            if waiting:
                # A field with nothing after its colon has its value in the block below it.
                below = not level and token.level > waiting[0] and not _field(words)
                yield 0, f"{waiting[1]} {words}" if below else waiting[1]
                waiting = None
            if not level and (found := _field(words)) and not found[2]:
                waiting = token.level - 1, words
            else:
                yield level, words
    if waiting:
        yield 0, waiting[1]


def _comment(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """The parser's rule for HTML blocks, narrowed to comments, since only those hide what is in them."""
    opens = state.src.startswith("<!--", state.bMarks[start] + state.tShift[start])
    return opens and rules_block.html_block(state, start, end, silent)


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").disable(["inline", "reference"])
    parser.block.ruler.at("html_block", _comment, {"alt": ["paragraph", "blockquote"]})
    # Its rules are compiled on first use, which is not safe between threads.
    parser.parse("text")
    return parser


@dataclass(frozen=True, slots=True)
class _Mention:
    label: str
    day: int | None
    rank: tuple[int, ...]
    """In order of weight: names no other hypothesis; is the last that is said to hold now; is not past; is in capitals;
    stands in an early sentence; has no subject of its own; is no denial."""


def label(status: str) -> str:
    """The label of the verdict that a status gives most weight, or UNKNOWN if it gives none or contradicts itself."""
    if not (mentions := list(_mentions(_plain(status)))):
        return UNKNOWN
    best = max(mentions, key=lambda mention: mention.rank)
    equals = [mention for mention in mentions if mention.rank == best.rank]
    if all(mention.day is not None for mention in equals):
        return max(reversed(equals), key=lambda mention: mention.day or 0).label
    split = best.label in (CONFIRMED, REFUTED) and {CONFIRMED, REFUTED} <= {mention.label for mention in equals}
    return UNKNOWN if split else best.label


def _plain(status: str) -> str:
    text = re.sub(r"~~[^~]*~~", " ", unicodedata.normalize("NFKC", status)).replace("’", "'")
    text = _CHANGE.sub(", now ", _FROM_TO.sub(r"was \1, now ", text))
    text = re.sub(r"\s-\s|--", " — ", re.sub(r"[*`]", "", text))
    return " ".join(re.sub(r"[-_\u2010]", " ", text).split())


def _mentions(text: str) -> Iterator[_Mention]:
    order = 0
    for number, sentence in enumerate(_SENTENCE.split(text)):
        previous = ""
        for start, end in pairwise((0, *(cut.start() for cut in _CLAUSE.finditer(sentence)), len(sentence))):
            clause = sentence[start:end]
            # "Earlier: confirmed" gives the time in a clause of its own.
            timed = f"{previous} {clause}" if len(previous.split()) == 1 and clause[:1] in ":," else clause
            now, then, own = bool(_PRESENT.search(timed)), bool(_PAST.search(timed)), not _ELSEWHERE.search(clause)
            dated = _DAY.search(clause)
            for match in _VERDICT.finditer(clause):
                before = " ".join(clause[max(match.start() - 100, 0) : match.start()].split()[-_LOOKBACK_WORDS:])
                found, denied = _meaning(match, before, sentence[start + match.end() : start + match.end() + 40])
                if found is not None:
                    order += 1
                    left, aside = bool(_LEFT_BEHIND.search(before)), bool(_OTHER_SUBJECT.search(before))
                    # "Not refuted" agrees with an earlier "confirmed", so it does not replace it.
                    agrees = denied and match.lastgroup == "refuted" and "no longer" not in before.lower()
                    present, past = now and not (left or aside or agrees), left or (then and not now)
                    rank = (own, order * present, not past, match[0].isupper(), -number, not aside, not denied)
                    yield _Mention(found, int(dated[1]) if dated else None, rank)
            previous = clause.strip(",;:()[]—–| ")


def _meaning(match: re.Match[str], before: str, after: str) -> tuple[str | None, bool]:
    """A verdict's label in its context, or None if it is only supposed; and whether it comes from a denial."""
    found = PARTIAL if match["alone_partial"] else str(match.lastgroup).removeprefix("alone_")
    denied = bool(_DENIED.search(before) or _THEN_NO.match(after))
    if found not in (CONFIRMED, REFUTED):
        return (None if _DENIED.search(" ".join(before.split()[-2:])) else found), False
    if denied:
        return INCONCLUSIVE, True
    if _SUPPOSED.search(before) or re.match(r"\?| (?:if|pending|needed|required)\b", after, re.I):
        return None, False
    if _PARTLY.search(" ".join(before.split()[-2:])) or _THEN_PARTLY.match(after):
        return (PARTIAL if found == CONFIRMED else INCONCLUSIVE), False
    return found, False
