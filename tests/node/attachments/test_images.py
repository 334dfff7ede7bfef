import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_comm.node.attachments import images
from agent_comm.node.attachments.manifest import Attachment
from support.files import png


def jpeg(width, height, before=b"\xff\xe1\x00\x06\xff\xc0\x00\x00"):
    return b"\xff\xd8" + before + b"\xff\xc2\x00\x11\x08" + struct.pack(">HH", height, width)


def gif(screen, frame):
    colours, comment = bytes(6), b"!\xfe\x02,,\x00"
    return b"GIF89a" + struct.pack("<HH", *screen) + b"\x80\0\0" + colours + comment + struct.pack("<c4H", b",", *frame)


def webp(kind, data):
    return b"RIFF\0\0\0\0WEBP" + kind + bytes(4) + data


SHOWN = [
    (png(30, 20), "image/png"),
    (jpeg(30, 20), "image/jpeg"),
    (gif((30, 20), (0, 0, 1, 1)), "image/gif"),
    (gif((1, 1), (10, 10, 20, 10)), "image/gif"),
    (webp(b"VP8 ", bytes(6) + struct.pack("<HH", 30, 20)), "image/webp"),
    (webp(b"VP8L", b"/" + struct.pack("<I", 29 | 19 << 14)), "image/webp"),
    (webp(b"VP8X", bytes(4) + b"\x1d\0\0\x13\0\0"), "image/webp"),
]
NOT_SHOWN = {
    "svg": b'<svg xmlns="http://www.w3.org/2000/svg"/>',
    "html": b"<!doctype html>",
    "empty": b"",
    "cut short": png(30, 20)[:20],
    "no pixels": png(0, 20),
    "too many pixels": png(5001, 5000, rows=0),
    "too wide": png(20_000, 1),
    "too many bytes": png(1, 1) + bytes(images.MAX_BYTES),
    "a frame beyond its screen": gif((1, 1), (0, 0, 9000, 9000)),
    "a size behind a mark with no length": jpeg(1, 1, b"\xff\x01\x00\x02"),
    "endless metadata": jpeg(1, 1, b"\xff\xe0\x00\x02" * 1000),
}


def identify(folder, data):
    (folder / "a.png").write_bytes(data)
    return images.identify(Attachment("a.png", len(data), "", "image/png", path=str(folder / "a.png")))


@pytest.mark.parametrize(("data", "media_type"), SHOWN, ids=[media_type for _, media_type in SHOWN])
def test_an_image_is_known_by_its_content(tmp_path, data, media_type):
    assert identify(tmp_path, data) == (media_type, 30, 20)


@pytest.mark.parametrize("name", NOT_SHOWN)
def test_anything_else_is_no_image_whatever_its_name_says(tmp_path, name):
    assert identify(tmp_path, NOT_SHOWN[name]) is None


@given(st.sampled_from(SHOWN), st.integers(0, 40), st.binary(max_size=8), st.booleans())
def test_a_damaged_image_is_refused_or_within_the_bounds(tmp_path, shown, at, noise, is_cut):
    data = shown[0][:at] + noise + (b"" if is_cut else shown[0][at + len(noise) :])
    image = identify(tmp_path, data)
    assert image is None or 0 < image.width * image.height <= images.MAX_PIXELS
