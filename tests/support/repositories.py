"""Real git repositories. The scratch HOME has no identity, so each command here brings its own."""

import shutil
import subprocess

import pytest

from agent_comm.node.branches import bundles
from agent_comm.node.branches.git import Git

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


class Repo:
    def __init__(self, path):
        self.path = path

    @classmethod
    def create(cls, path, *options, files=None):
        """A repository with one commit on main."""
        path.mkdir(parents=True)
        made = cls(path)
        made.git("init", "--initial-branch=main", "--template=", *options)
        made.commit("Begin", files or {"README": "one\n"})
        return made

    def git(self, *words, stdin=None, check=True):
        command = ["git", "-C", self.path, "-c", "user.name=Test", "-c", "user.email=test@example.com", *words]
        ran = subprocess.run(command, input=stdin, capture_output=True, text=True, errors="replace")
        assert not (check and ran.returncode), ran.stderr
        return ran.stdout.strip()

    def clone(self, path, *options):
        self.git("clone", "--template=", *options, self.path.as_uri(), path)
        return Repo(path)

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)

    def commit(self, subject, files=None):
        """Commits all there is, with these files or else with one that is named after the subject."""
        self.write({subject: subject} if files is None else files)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", subject)
        return self.head()

    def head(self, revision="HEAD"):
        return self.git("rev-parse", revision)

    def subjects(self, revision="HEAD"):
        return self.git("log", "--topo-order", "--format=%s", revision, "--").splitlines()

    def files(self, revision="HEAD"):
        return set(self.git("ls-tree", "-r", "-z", "--name-only", revision).strip("\0").split("\0"))

    def bundle(self, without="origin/main", branch="fix"):
        """A bundle of HEAD, in a new file beside the repository."""
        path = self.path.with_name(f"{self.head()}-{len(list(self.path.parent.iterdir()))}.bundle")
        return bundles.write(Git(self.path), path, self.head(), branch, [without] if without else []).path

    def take(self, bundle):
        """Fetches a bundle as plain git does, and returns its commit."""
        self.git("fetch", bundle)
        return self.head("FETCH_HEAD")
