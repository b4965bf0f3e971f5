"""The last whole checkpoint, for programs that save in different ways."""

import os

import pytest
from harness import wait_for

from snakemake_executor_plugin_gpuhpc.runner import save_watch
from snakemake_executor_plugin_gpuhpc.runner.checkpoint_backup import CheckpointBackup
from snakemake_executor_plugin_gpuhpc.runner.save_watch import Saves


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "checkpoints/job/version").mkdir(parents=True)
    return path


def write(folder, files, *, is_whole=True):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    if is_whole:
        backup = CheckpointBackup(folder)
        backup.update(backup.current())


def contents(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def test_files_that_are_overwritten_come_back_together_and_logs_stay(folder):
    write(folder, {"rank0.pt": "1", "rank1.pt": "1"})
    write(folder, {"rank0.pt": "22", "rank1.pt": "22"})
    write(folder, {"rank0.pt": "333", "rank1.pt": "", "train.log": "3"}, is_whole=False)
    aside = CheckpointBackup(folder).undo_unfinished_save()
    assert contents(folder) == {"rank0.pt": "22", "rank1.pt": "22", "train.log": "3"}
    assert contents(aside) == {"rank0.pt": "333", "rank1.pt": ""}


def test_a_new_folder_for_each_save_is_linked_and_an_unfinished_one_goes_whole(folder):
    write(folder, {"step-1/model": "1"})
    write(folder, {"step-2/model": "2"})
    assert (folder / "step-2/model").stat().st_nlink == 2
    (folder / "step-2/model").unlink()
    write(folder, {"step-3/model": "", "step-3/model.tmp": ""}, is_whole=False)
    CheckpointBackup(folder).undo_unfinished_save()
    assert contents(folder) == {"step-1/model": "1", "step-2/model": "2"}
    assert not (folder / "step-3").exists()


def test_a_first_save_that_was_cut_short_leaves_nothing(folder):
    write(folder, {"last.pt": "ha"}, is_whole=False)
    assert contents(CheckpointBackup(folder).undo_unfinished_save()) == {"last.pt": "ha"}
    assert not os.listdir(folder)


def test_a_file_that_was_renamed_into_place_is_whole(folder):
    write(folder, {"last.pt": "1"})
    write(folder, {"last.pt.new": "22", "next.tmp": "3"}, is_whole=False)
    os.utime(folder / "last.pt.new", (1, 1))
    (folder / "last.pt.new").rename(folder / "last.pt")
    assert CheckpointBackup(folder).undo_unfinished_save() is None


def is_backed_up(saves):
    saves.look()
    backup = CheckpointBackup(saves.folder)
    return backup.files == backup.current()


@pytest.mark.parametrize(
    ("code", "is_warned", "has_saved", "text", "expected"),
    [
        (137, False, False, "longer", False),
        (1, False, False, "", False),
        (75, True, False, "longer", False),
        (75, True, True, "", False),
        (75, True, True, "longer", True),
    ],
)
def test_a_program_that_ends_with_a_file_open(folder, code, is_warned, has_saved, text, expected):
    write(folder, {"last.pt": "1"})
    saves = Saves(folder)
    with open(folder / "last.pt", "w") as file:
        print(text, end="", file=file, flush=True)
        assert not is_backed_up(saves) and not is_backed_up(saves)
        if is_warned:
            saves.note_warning()
    assert saves.is_whole(code, has_saved_after_warning=has_saved) == expected


def test_a_file_that_is_always_open_does_not_prevent_backups(folder, monkeypatch):
    monkeypatch.setattr(save_watch, "_LONGEST_SAVE_SECONDS", 0.2)
    monkeypatch.setattr(save_watch, "_LOG_SECONDS", 0)
    saves = Saves(folder)
    with open(folder / "progress.txt", "w") as progress:
        write(folder, {"last.pt": "1"}, is_whole=False)
        wait_for(lambda: is_backed_up(saves))
        print("more", file=progress)
    assert CheckpointBackup(folder).undo_unfinished_save() is None
