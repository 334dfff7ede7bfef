"""The label for the verdict in a hypothesis's status, by rules about English words."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

UNTESTED = "untested"
INCONCLUSIVE = "inconclusive"
PARTIAL = "partial-confirm"
CONFIRMED = "confirmed"
REFUTED = "refuted"
UNKNOWN = "unknown"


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
