"""The `space note` commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from agent_comm.cli import output, teamwork
from agent_comm.cli.context import AgentName, read_stdin, the_spool
from agent_comm.cli.teamwork import SpaceName, Viewer
from agent_comm.crypto.encoding import Json
from agent_comm.node import files
from agent_comm.node.errors import InvalidInput
from agent_comm.node.team import notes

note_app = typer.Typer(no_args_is_help=True, help="Named, versioned texts that a space's members share.")

NoteName = Annotated[str, typer.Argument(metavar="NOTE", help="Its name, such as plan.")]
Version = Annotated[
    int | None, typer.Option("--version", metavar="N", help="The version that you have read. A new note has none.")
]


def _author(note: Json) -> str:
    return str(note["by"]) + "".join(f" ({flag})" for flag in ("guest", "pending", "withheld") if note.get(flag))


@note_app.command("list")
def listing(space: SpaceName, agent: Viewer = None) -> None:
    """List a space's notes."""
    found = notes.listing(the_spool(), space, agent)
    rows = ((n["note"], n["version"], n["characters"], n["time"], _author(n)) for n in found["notes"])
    empty = "No notes. Write one with: agent-comm space note write SPACE NOTE AGENT TEXT"
    output.listing(found, ("NOTE", "VERSION", "CHARACTERS", "TIME", "BY"), rows, empty)
    if "unsaved" in found and not output.as_json():
        output.warn(f"Your text was not saved in: {', '.join(found['unsaved'])}. Get it with: note read --unsaved")


@note_app.command()
def read(
    space: SpaceName,
    note: NoteName,
    agent: Viewer = None,
    unsaved: Annotated[bool, typer.Option("--unsaved", help="Print AGENT's text that was refused instead.")] = False,
) -> None:
    """Print a note's text, and its version on standard error."""
    found = notes.read(the_spool(), space, note, agent, unsaved=unsaved)
    if output.as_json():
        output.json(found)
        return
    head = f"Not saved. {found['reason']}" if unsaved else f"Version {found['version']}, by {_author(found)}"
    print(output.line(head), file=sys.stderr, flush=True)
    if text := found.get("text"):
        shown = output.text(text)
        print(shown.removesuffix("\n"))
        if shown != text.replace("\r\n", "\n"):
            output.warn("Control characters are shown escaped. --json has the exact text.")


@note_app.command()
def write(
    space: SpaceName,
    note: NoteName,
    agent: AgentName,
    text: Annotated[str | None, typer.Argument(metavar="TEXT", help="The whole text, or - to read stdin.")] = None,
    file: Annotated[
        str | None, typer.Option("--file", "-f", metavar="PATH", help="Read the text from a file; - reads stdin.")
    ] = None,
    version: Version = None,
) -> None:
    """Make a note, or replace the version that you have read. A stale version is refused."""
    if (text is None) == (file is None):
        raise InvalidInput("Give the note's text in one way: as TEXT, with --file PATH, or as - for standard input.")
    if file is not None or text == "-":
        saved = read_stdin() if file in (None, "-") else _read(Path(str(file)).expanduser())
        text = saved.replace("\r\n", "\n").replace("\r", "\n")
    result = notes.write(the_spool(), space, note, agent, text, version)
    where = f"{result['note']} in {result['space']}"
    teamwork.command_result(result, f"Saved: {where}, version {result['version']}", f"the text of {where}")


def _read(path: Path) -> str:
    try:
        return files.read_text(path)
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{path} is not UTF-8 or UTF-16 text (byte {error.start}). Save it as UTF-8.") from None


@note_app.command()
def delete(space: SpaceName, note: NoteName, agent: AgentName, version: Version = None) -> None:
    """Delete the version of a note that you have read."""
    result = notes.delete(the_spool(), space, note, agent, version)
    where = f"{result['note']} in {result['space']}"
    teamwork.command_result(result, f"Deleted: {where}", f"the deletion of {where}")
