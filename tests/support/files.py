"""Folders of files to attach, and what a home keeps of them."""

import os
from pathlib import Path

import pytest

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links, FIFOs and modes")


def write_tree(folder, files):
    """Writes texts under their relative names, and returns the folder."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def read_tree(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def contents(attachments):
    """The text of each file by its name, given Attachments or their dicts."""
    entries = (each if isinstance(each, dict) else each.to_dict() for each in attachments)
    return {entry["name"]: Path(entry["path"]).read_text() for entry in entries}


def kept(spool):
    """How many messages a spool has, and how many folders of files."""
    with spool.read() as db:
        return db.value("SELECT count(*) FROM messages"), len(list(spool.home.path.glob("files/*")))
