"""A QR code for a terminal. It sets both of its colours, since not every camera reads one that is light on dark."""

import itertools

import segno

_BLACK_INK = "\x1b[38;5;16m"
_PAPER = {False: "\x1b[48;5;231m", True: "\x1b[48;5;16m"}
_RESET = "\x1b[0m"
# By whether the upper and the lower of two modules is dark
_BLOCKS = {(0, 0): " ", (1, 0): "▀", (0, 1): "▄", (1, 1): "█"}


def lines(text: str, encoding: str) -> list[str]:
    """The code with its quiet zone. If the encoding has no half blocks, it is twice as large."""
    rows = [list(row) for row in segno.make_qr(text).matrix_iter()]
    if b"?" in "".join(_BLOCKS.values()).encode(encoding, "replace"):
        return ["".join(f"{_PAPER[bool(module)]}  " for module in row) + _RESET for row in rows]
    pairs = itertools.zip_longest(rows[::2], rows[1::2], fillvalue=[0] * len(rows))
    drawn = ("".join(_BLOCKS[modules] for modules in zip(*pair, strict=True)) for pair in pairs)
    return [f"{_BLACK_INK}{_PAPER[False]}{line}{_RESET}" for line in drawn]
