"""Changing an input's JSON value by value. Changes to its bytes alone seldom get past a JSON parser."""

import copy
import json
import random

_TEXTS = (
    *("", " ", "\0", "\n", "a\r\nb", "\ud800", "\udc80x", "\u202e", "\u0130", "\xdf", "\u0663", "\xb2", "x" * 65),
    *("x" * 1100, "*", "#", "#a/b/c", "@", "a@b@c", "cap:", "~", "..", "../..", "/", "%", "'", "agent-comm", "1", "-1"),
    *("NaN", "1e999", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2026-02-30T25:61:61Z"),
    *("http://[", "http://a.invalid:99999", "http://\u2100.invalid", "http://a..invalid"),
)
_NUMBERS = (0, 1, 2, -1, 0.5, -0.0, 101, 2**31, 2**53 - 1, 2**53, 2**63, 10**400, 1e308, 5e-324)
_ODD = (None, True, False, [], {}, [[]], [{}], [None], {"": {}}, float("inf"), float("nan"), *_TEXTS, *_NUMBERS)
_DEPTHS = (7, 63, 64, 65, 129, 141, 400)


def _places(value):
    """Each container in a value with each of its keys."""
    pending = [value]
    for part in pending:
        if isinstance(part, dict | list):
            for key in part if isinstance(part, dict) else range(len(part)):
                yield part, key
                pending.append(part[key])


def _values(data):
    """The JSON of an input, which is all of it or its first line, and the bytes that follow."""
    for head, tail in ((data, b""), (data.partition(b"\n")[0], b"".join(data.partition(b"\n")[1:]))):
        try:
            return [json.loads(head)], tail
        except (ValueError, RecursionError):
            continue
    return None, data


class Mutator:
    """`flip` is libFuzzer's own mutation of bytes, and `words` are texts that mean something to the target."""

    def __init__(self, seeds, flip, words=()):
        self._flip = flip
        self._known = [(key, part[key]) for seed in seeds for part, key in _places(_values(seed)[0])]
        self._fields = [(key, value) for key, value in self._known if isinstance(key, str)]
        self._words = tuple(words)

    def __call__(self, data, limit, seed):
        chance = random.Random(seed)
        root, tail = _values(data)
        if root is not None and self._fields and chance.random() < 0.85:
            try:
                for _ in range(chance.choice((1, 1, 1, 2, 4))):
                    self._change(chance, *chance.choice(list(_places(root))), root)
                return (json.dumps(root[0]).encode() + tail)[:limit]
            except RecursionError:
                pass
        if self._words and chance.random() < 0.3:
            at = chance.randint(0, len(data))
            return (data[:at] + chance.choice(self._words).encode() + data[at:])[:limit]
        return self._flip(data, limit)

    def _change(self, chance, part, key, root):
        old, way = part[key], chance.randrange(10)
        if way == 0 and part is not root:
            del part[key]
        elif way == 1 and isinstance(old, dict):
            name, value = chance.choice(self._fields)
            old[name] = copy.deepcopy(value)
        elif way in (1, 2) and isinstance(old, list):
            old.insert(chance.randint(0, len(old)), copy.deepcopy(chance.choice(old or self._known[0][1:])))
        elif way in (2, 3) and isinstance(old, str):
            part[key] = self._flip(old.encode(errors="replace"), len(old) + 16).decode(errors="surrogateescape")
        elif way == 4:
            for _ in range(chance.choice(_DEPTHS) if chance.random() < 0.3 else 1):
                part[key] = {"a": part[key]} if isinstance(old, dict) else [part[key]]
        elif way in (5, 6):
            alike = [value for name, value in self._known if name == key]
            part[key] = copy.deepcopy(chance.choice(alike or _ODD))
        elif way == 7 and self._words:
            part[key] = chance.choice(self._words)
        else:
            fitting = _TEXTS if isinstance(old, str) else _NUMBERS if isinstance(old, int | float) else _ODD
            part[key] = copy.deepcopy(chance.choice(chance.choice((fitting, _ODD))))
