"""The last whole checkpoint, for programs that save in different ways."""

import errno
import os
import shutil
from types import SimpleNamespace

import pytest
from harness import wait_for

from snakemake_executor_plugin_gpuhpc.runner.checkpointing import save_watch
from snakemake_executor_plugin_gpuhpc.runner.checkpointing.checkpoint_backup import CheckpointBackup
from snakemake_executor_plugin_gpuhpc.runner.checkpointing.save_watch import Saves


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


def test_files_that_are_overwritten_come_back_together_with_the_rows_of_that_time(folder):
    write(folder, {"rank0.pt": "1", "rank1.pt": "1"})
    write(folder, {"rank0.pt": "22", "rank1.pt": "22", "rows.jsonl": "12"})
    write(folder, {"rank0.pt": "333", "rank1.pt": "", "rows.jsonl": "123"}, is_whole=False)
    aside = CheckpointBackup(folder).undo_unfinished_save()
    assert contents(folder) == {"rank0.pt": "22", "rank1.pt": "22", "rows.jsonl": "12"}
    assert contents(aside) == {"rank0.pt": "333", "rank1.pt": "", "rows.jsonl": "123"}
    CheckpointBackup(folder).remove(with_unfinished_saves=False)
    assert os.listdir(aside.parent) == [aside.name]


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
    (folder / "last.pt.new").rename(folder / "last.pt")
    assert CheckpointBackup(folder).undo_unfinished_save() is None


def is_backed_up(saves):
    saves.look()
    backup = CheckpointBackup(saves.folder)
    return backup.files == backup.current()


@pytest.mark.parametrize(
    ("end", "text", "expected"),
    [
        ("killed", "longer", False),
        ("failed", "", False),
        ("warned", "longer", False),
        ("obeyed", "", False),
        ("obeyed", "longer", True),
    ],
)
def test_a_program_that_ends_with_a_file_open(folder, end, text, expected):
    write(folder, {"last.pt": "1"})
    saves = Saves(folder)
    with open(folder / "last.pt", "w") as file:
        print(text, end="", file=file, flush=True)
        assert not is_backed_up(saves) and not is_backed_up(saves)
        if end in ("warned", "obeyed"):
            saves.note_warning()
    assert (
        saves.is_whole(was_killed=end == "killed", has_obeyed_warning=end == "obeyed") == expected
    )


def test_a_program_that_saves_all_the_time_after_a_slow_start_is_backed_up(folder, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(save_watch, "time", clock)
    saves, backed_up = Saves(folder), []
    for clock.now in range(20, 50):
        write(folder, {"state": "x" * clock.now}, is_whole=False)
        backed_up.append(is_backed_up(saves))
    assert not backed_up[0] and all(backed_up[-5:])


def test_a_smaller_save_after_the_warning_is_whole(folder):
    write(folder, {"last.pt": "100"})
    saves = Saves(folder)
    saves.note_warning()
    write(folder, {"last.pt": "99"}, is_whole=False)
    saves.look()
    saves.look()
    assert saves.is_whole(was_killed=False, has_obeyed_warning=True)
    write(folder, {"last.pt": "longer, but half"}, is_whole=False)
    saves.look()
    assert not saves.is_whole(was_killed=True, has_obeyed_warning=True)


def test_a_checkpoint_with_no_room_for_its_backup_still_counts_as_whole(folder, monkeypatch, capfd):
    def refuse(*_, **__):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(shutil, "copy2", refuse)
    write(folder, {"last.pt": "1"})
    assert CheckpointBackup(folder).undo_unfinished_save() is None
    assert "last.pt has no backup: Disk quota" in capfd.readouterr().out


def test_a_file_that_is_always_open_does_not_prevent_backups(folder, monkeypatch):
    monkeypatch.setattr(save_watch, "_LONGEST_SAVE_SECONDS", 0.2)
    monkeypatch.setattr(save_watch, "_LOG_SECONDS", 0)
    saves = Saves(folder)
    with open(folder / "progress.txt", "w") as progress:
        write(folder, {"last.pt": "1"}, is_whole=False)
        wait_for(lambda: is_backed_up(saves))
        print("more", file=progress)
    assert CheckpointBackup(folder).undo_unfinished_save() is None
