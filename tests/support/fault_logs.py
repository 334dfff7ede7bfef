"""Logs for the fault run's checkers, as a test writes them: a list of pairs of a node and an entry."""

from faults.judge import Timeline


def event(node, name, at, **facts):
    return node, {"event": name, "at": at, **facts}


def restore(node, since, at):
    """From a backup that was begun at `since`."""
    return "run", {"event": "restore", "at": at, "node": node, "since": since}


def judged(checker, entries):
    """The kinds that a checker finds, and the allowances that it makes."""
    judge = checker(Timeline(entry for where, entry in entries if where == "run"))
    for node in sorted({node for node, _ in entries} - {"run"}):
        judge.add(node, [entry for where, entry in entries if where == node])
    return [kind for kind, _ in judge.findings()], set(judge.allowances)
