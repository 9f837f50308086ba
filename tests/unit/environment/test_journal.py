"""The transaction, cut off before every one of its steps on the disk."""

import contextlib
import errno
import itertools
import os
import shutil
import sys
from pathlib import Path

import pytest

from rocm_matrix.environment import journal as history_module
from rocm_matrix.environment.journal import Journal, PackageChange, open_journal
from rocm_matrix.environment.settings import read_settings
from rocm_matrix.environment.undo import plan_undo
from rocm_matrix.util.errors import NoVerdict, UsageError
from rocm_matrix.wheels.installed import Environment
from support.environments import change_settings, snapshot
from support.hosts import put

SITE = "lib/site-packages"
STATE = (".rocm-matrix",)


def add_package(top, name, version, *files):
    info = f"{name}-{version}.dist-info"
    for file in files:
        put(Path(top, SITE), file, f"{name} {version}")
    put(Path(top, SITE), f"{info}/METADATA", f"Name: {name}\nVersion: {version}\n")
    put(Path(top, SITE), f"{info}/RECORD", "".join(f"{file},,\n" for file in (*files, f"{info}/METADATA")))


@pytest.fixture
def environment(tmp_path):
    """A torch with a script, a file added by hand, and a folder that it shares with a package that stays."""
    top = tmp_path / "env"
    put(top, "pyvenv.cfg")
    add_package(top, "torch", "1", "torch/__init__.py", "shared/old/a.so", "single.py", "../../bin/torchrun")
    add_package(top, "other", "1", "shared/other.py")
    put(top / SITE, "torch/by-hand.dat")
    put(top / SITE, "__pycache__/single.cpython-312.pyc")
    scheme = {"data": str(top), "purelib": str(top / SITE), "platlib": str(top / SITE)}
    return Environment(interpreter=Path(sys.executable), python="3.12", search_path=(), scheme=scheme)


def switch(environment):
    with open_journal(environment) as journal, journal.transaction() as transaction:
        files = ["torch/__init__.py", "shared/new.so", "../../bin/torchrun", "../../share/man/torch.1"]
        add_package(transaction.staging, "torch", "2", *files)
        transaction.apply("torch 2", {journal.top / "pins.txt": b"2"}, PackageChange({"torch": "1"}, {"torch": "2"}))


def undo(environment):
    with open_journal(environment) as journal:
        journal.undo(plan_undo(journal).steps)


def old_and_new(environment):
    old = snapshot(without=())
    switch(environment)
    new = snapshot(without=STATE)
    undo(environment)
    return old, new


@contextlib.contextmanager
def failing_at(step, error, *, killed=False):
    """Raise in place of the Nth call that changes the disk. A process that is killed then cleans nothing up."""
    calls = itertools.count()
    reached = []

    def counted(function):
        def call(*arguments, **options):
            if next(calls) == step:
                reached.append(True)
                if killed:
                    patch.setattr(Journal, "_settle", lambda *_, **__: None)
                raise error
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "mkdir", "write_bytes"):
            patch.setattr(Path, name, counted(getattr(Path, name)))
        patch.setattr(history_module.os, "fsync", counted(lambda _: None))
        with contextlib.suppress(type(error), NoVerdict):
            yield reached


def test_only_the_package_and_its_leftovers_go_and_undo_restores_every_byte(environment):
    old, new = old_and_new(environment)
    assert snapshot(without=()) == old
    assert new[f"{SITE}/shared/other.py"] == old[f"{SITE}/shared/other.py"]
    assert new["bin/torchrun"] != old["bin/torchrun"]
    for gone in ("torch/by-hand.dat", "shared/old", "single.py", "__pycache__/single.cpython-312.pyc"):
        assert f"{SITE}/{gone}" not in new


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_at_any_step_leaves_it_old(environment, error):
    old = snapshot(without=())
    for step in itertools.count():
        with failing_at(step, error) as reached:
            switch(environment)
        if Path("env/pins.txt").exists():  # pathlib forgives a failure to make a folder that is there.
            undo(environment)
        assert snapshot(without=()) == old, step
        if not reached:
            break
    assert step > 30


@pytest.mark.parametrize("action", [switch, undo])
def test_after_a_kill_at_any_step_the_next_call_leaves_it_old_or_new(environment, action):
    old, new = old_and_new(environment)
    for step in itertools.count():
        if action is undo:
            switch(environment)
        with failing_at(step, SystemExit(), killed=True) as reached:
            action(environment)
        with open_journal(environment) as journal:
            is_new = bool(journal.changes())
        if is_new:
            assert snapshot(without=STATE) == new, step
            undo(environment)
        assert snapshot(without=()) == old, step
        if not reached:
            break
    assert step > 15


def test_folders_that_an_overlay_file_system_will_not_rename(environment, monkeypatch):
    old, new = old_and_new(environment)
    replace = Path.replace

    def like_overlay(source, target):
        if source.is_dir() and ".rocm-matrix" not in source.parts:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", like_overlay)
        switch(environment)
    assert snapshot(without=STATE) == new
    undo(environment)
    assert snapshot(without=()) == old


def test_undo_saves_a_torch_that_was_installed_since_and_keeps_later_packages(environment):
    old = snapshot(without=())
    switch(environment)
    shutil.rmtree(Path("env", SITE, "torch-2.dist-info"))
    add_package("env", "torch", "3", "torch/three.py", "shared/new.so", "../../share/man/torch.1")
    add_package("env", "later", "1", "../../share/man/later.1")
    undo(environment)
    assert [path.read_text(encoding="utf-8") for path in Path("env/rocm-matrix-saved").rglob("three.py")] == ["torch 3"]
    added = snapshot(without=("rocm-matrix-saved",)).keys() - old.keys()
    assert [name for name in sorted(added) if "later" not in name] == ["share", "share/man"]
    assert Path("env/share/man/later.1").exists()


def test_changes_of_settings_stack_on_a_switch_and_are_undone_one_by_one(environment):
    old = snapshot(without=())
    switch(environment)
    change_settings(environment, {"A": "1"})
    change_settings(environment, {"A": "1"})
    change_settings(environment, {"B": "2"})
    assert read_settings(environment) == {"B": "2"}
    undo(environment)
    assert read_settings(environment) == {"A": "1"}
    undo(environment)
    assert read_settings(environment) == {}
    undo(environment)
    assert snapshot(without=()) == old


def test_a_damaged_record_cannot_take_anything_else_with_it(environment):
    outside = put(Path.cwd(), "outside.txt")
    with Path("env", SITE, "torch-1.dist-info/RECORD").open("a", encoding="utf-8") as record:
        record.write(f"../../../outside.txt,,\n{outside},,\n../../bin,,\n.,,\n../..,,\n")
    python = put("env", "bin/python")
    switch(environment)
    assert outside.exists()
    assert python.exists()


@pytest.mark.skipif(os.name == "nt", reason="symbolic links need a privilege on Windows")
def test_files_that_are_staged_for_lib64_reach_the_folder_that_it_links_to(environment):
    Path("env/lib64").symlink_to("lib")
    with open_journal(environment) as journal, journal.transaction() as transaction:
        put(transaction.staging, "lib64/site-packages/torch/__init__.py", "new")
        transaction.apply("torch 2", {}, PackageChange({"torch": "1"}, {"torch": "2"}))
    assert Path("env/lib64").is_symlink()
    assert Path("env", SITE, "torch/__init__.py").read_text(encoding="utf-8") == "new"


def test_two_commands_cannot_change_one_environment_at_once(environment):
    with open_journal(environment), pytest.raises(UsageError, match="another rocm-matrix is changing"):
        switch(environment)
