"""The manual's commands parse, its matrix files load, and its links lead somewhere."""

import importlib
import re
import shlex

import pytest

from rocm_matrix.cli.main import COMMANDS, parse
from rocm_matrix.matrix.load import load_matrix
from support import ROOT

PAGES = {path: path.read_text(encoding="utf-8") for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
HELP = [importlib.import_module(f"rocm_matrix.commands.{name.replace('-', '_')}").__doc__ for name in COMMANDS]
LINES = sorted(
    {line for text in [*PAGES.values(), *HELP] for line in re.findall(r"(?m)^[ $]*rocm-matrix ([a-z-]+ .*)", text)}
)
MATRICES = [block for text in PAGES.values() for block in re.findall(r"(?s)```toml\n(.*?)```", text)]


@pytest.mark.parametrize("line", [line for line in LINES if line.split()[0] in COMMANDS])
def test_commands_parse(line):
    name, *arguments = shlex.split(re.split(r" (?:>>?|\|) ", line)[0], comments=True)
    assert vars(parse(name, arguments))


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_names_every_command_and_option(name, capsys):
    with pytest.raises(SystemExit):
        parse(name, ["--help"])
    usage = capsys.readouterr().out.partition("\n\n")[0]
    options = set(re.findall(r"--[a-z][a-z-]+", usage))
    reference = PAGES[ROOT / "docs/reference.md"]
    assert f"`{name}" in reference
    assert options - set(re.findall(r"--[a-z][a-z-]+", reference)) == set()


@pytest.mark.parametrize("text", MATRICES, ids=lambda text: text.split()[0])
def test_matrix_files_load(text, tmp_path):
    (tmp_path / "m.toml").write_text(text, encoding="utf-8")
    assert load_matrix("m.toml").sha256


def leads_somewhere(path, anchor):
    prose = re.sub(r"(?ms)^(`{3,}).*?^\1$", "", PAGES.get(path, ""))
    anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose)]
    return path.exists() and anchor in ["", *anchors]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / name).resolve() if name else page
        assert leads_somewhere(target, anchor), f"{name}#{anchor}"


def test_the_readme_links_every_page():
    readme = PAGES[ROOT / "README.md"]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_pages_that_the_source_names_exist():
    folders = ("pipeline", "matrices", "benchmarks", "tests", ".github", ".ci")
    files = [ROOT / "noxfile.py", *(path for folder in folders for path in (ROOT / folder).rglob("*"))]
    mentions = [
        (path, name, anchor)
        for path in files
        if path.is_file() and path.suffix in ("", ".py", ".toml", ".yml", ".html", ".js")
        for name, anchor in re.findall(r"(?<![\w/])(docs/[\w-]+\.md)#?([\w-]*)", path.read_text("utf-8", "replace"))
    ]
    assert mentions
    assert [(path, name) for path, name, anchor in mentions if not leads_somewhere(ROOT / name, anchor)] == []
