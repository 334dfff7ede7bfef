import pytest

from agent_comm.node import programs
from support import windows_only

pytestmark = [pytest.mark.platform, windows_only]


def test_a_git_in_the_working_folder_or_in_a_batch_file_is_never_run(tmp_path, monkeypatch):
    (installed := tmp_path / "Git").mkdir()
    for path in (tmp_path / "git.exe", installed / "git.cmd"):
        path.touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f'.;;"{installed}"')
    with pytest.raises(FileNotFoundError):
        programs.git()
    (installed / "git.exe").touch()
    assert programs.git() == str(installed / "git.exe")
