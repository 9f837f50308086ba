"""Our changes, their interruptions and the user's own doings, in a seeded random order."""

import contextlib
import itertools
import random
import shutil
from pathlib import Path

import pytest

from rocm_matrix.environment.find import read_environment
from rocm_matrix.environment.journal import Journal, is_half_changed
from support import cells, on_linux, standins
from support.environments import InProcess, append, install, installed, make_venv, pip, site_packages
from support.hosts import put
from support.replica import MULTI_ARCH

pytestmark = [on_linux, pytest.mark.slow, pytest.mark.usefixtures("one_gpu")]
RELEASES = ("7.14.0", "7.14.1")
LINES = {
    "rocm-settings.env": "MINE_{0}=1",
    "rocm-constraints.txt": "mine-{0}<9",
    "pip.conf": "# mine {0}",
    "bin/activate": "export MINE_{0}=1",
}


class Killed(BaseException):
    """Stands for SIGKILL, after which nothing is cleaned up."""


class Life:
    """An environment, and all that its user has put into it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.env = make_venv("env", [standins.torch("2.7.0", hip=None, cuda="12.6")])
        assert InProcess("lock", "--rocm", ",".join(RELEASES), "--channel", "multi-arch", "--gfx", "host").code == 0
        self.cell_ids = sorted(cells())
        #: These must stay where they are: lines by file, and packages.
        self.lines = []
        self.packages = {}
        #: These stand in the way of some changes, and must then be kept somewhere in the environment.
        self.marks = []

    def command(self, *arguments):
        return InProcess(*arguments, "--env", self.env)

    def setup(self):
        chosen = ["--rocm", self.random.choice(RELEASES), "--channel", "multi-arch", "--checks", "train"]
        ended = self.command("setup", *chosen, "--yes")
        assert ended.code == 0, ended.output
        assert installed(self.env)["torch"].endswith(chosen[1])

    def use(self):
        ended = self.command("use", self.random.choice(self.cell_ids), "--yes")
        assert ended.code == 0, ended.output

    def tune(self):
        name = f"TORCH_TUNED_{next(self.numbers)}"
        fault = f"if not os.getenv('{name}'): raise Wrong('planted')"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("STANDIN_FAULTS", f'{{"numpy": "{fault}"}}')
            ended = self.command("tune", "--checks", "numpy", "--try", f"{name}=1", "--apply")
        if ended.code == 0:
            assert name in (self.env / "rocm-settings.env").read_text(encoding="utf-8")
        else:
            assert "half-way" in ended.text or "rocm7" not in installed(self.env)["torch"], ended.output

    def undo(self):
        ended = self.command("use", "--undo", "--yes")
        assert ended.code == 0 or "has no change" in ended.text, ended.output

    def forget(self):
        assert self.command("use", "--forget", "--yes").code == 0

    def interrupt(self):
        error = self.random.choice([KeyboardInterrupt, Killed, OSError])
        countdown = itertools.count(self.random.randrange(45), -1)
        replace = Path.replace

        def replace_or_fail(source, target):
            if self.env.name in source.parts and next(countdown) == 0:
                if error is Killed:
                    patch.setattr(Journal, "_settle", lambda *_, **__: None)
                raise error
            return replace(source, target)

        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(Path, "replace", replace_or_fail)
            self.command("use", self.random.choice([*self.cell_ids, "--undo"]), "--yes")

    def add_lines(self):
        for name in self.random.sample(sorted(LINES), 2):
            self.lines.append((name, LINES[name].format(next(self.numbers))))
            append(self.env / name, self.lines[-1][1])

    def edit_our_pin(self):
        path = self.env / "rocm-constraints.txt"
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        for index, line in enumerate(lines):
            if line.startswith("torchaudio=="):
                lines[index] = f"{line}  # {self.new_mark()}"
                put(self.env, path.name, "\n".join([*lines, ""]))

    def change_torch(self):
        if is_half_changed(read_environment(self.env)):
            return
        if self.random.random() < 0.5:
            install(self.env, [standins.torch(f"2.8.{next(self.numbers)}", code=f"# {self.new_mark()}")])
        else:
            put(site_packages(self.env), f"torch/mine{next(self.numbers)}.txt", self.new_mark())

    def install_package(self):
        name = f"mine{next(self.numbers)}"
        self.packages[name] = "1"
        install(self.env, [standins.wheel(name, "1")])

    def move(self):
        self.env = self.env.rename(f"moved {next(self.numbers)}")

    def copy(self):
        original = self.env
        self.env = shutil.copytree(
            original, Path(f"copy{next(self.numbers)}"), symlinks=True, copy_function=shutil.copy
        )
        put(original, "rocm-constraints.txt", "the copy must not read this")

    def new_mark(self):
        self.marks.append(f"written by the user, {next(self.numbers)}.")
        return self.marks[-1]

    def marks_on_disk(self):
        files = [path for path in self.env.rglob("*") if path.is_file() and not path.is_symlink()]
        content = b"".join(path.read_bytes() for path in files if path.suffix != ".pyc")
        return [mark for mark in self.marks if mark.encode() in content]

    def take(self, step):
        step()
        if step == self.change_torch:  # The user's installer may have deleted the user's earlier torch.
            self.marks = self.marks_on_disk()
        assert self.marks_on_disk() == self.marks
        for name, line in self.lines:
            assert line in (self.env / name).read_text(encoding="utf-8").splitlines()
        assert self.packages.items() <= installed(self.env).items()
        ended = pip(self.env, "install", "--dry-run", "--no-deps", "filelock")
        assert ended.returncode == 0, ended.stderr
        assert "Traceback" not in ended.stderr


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(2, 12))])
def test_nothing_that_the_user_wrote_is_lost_and_pip_works_after_each_step(replica, monkeypatch, seed):
    monkeypatch.delenv("PIP_CONFIG_FILE")
    for release in RELEASES:
        replica.publish(MULTI_ARCH, standins.multi_arch_set(release))
    life = Life(seed)
    ours = [life.setup, life.use, life.use, life.tune, life.undo, life.undo, life.forget, *[life.interrupt] * 3]
    theirs = [*[life.add_lines, life.change_torch] * 2, life.edit_our_pin, life.install_package, life.move, life.copy]
    steps = [*ours, *theirs]
    life.random.shuffle(steps)
    for step in (life.use, *steps, life.undo, life.undo):
        print(step.__name__)
        life.take(step)
