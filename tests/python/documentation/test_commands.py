"""The pages' shell commands name only targets, options and files that exist."""

import re
import shlex
import tomllib

import pytest

from documentation.pages import PAGES, ROOT, SOURCE_FOLDERS
from warpfuse import bench, cli


def commands(line):
    """Each is a list of words, without redirections or the variables set before it."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    found = [[]]
    for word in lexer:
        if word in ("&&", "||", "|", ";"):
            found.append([])
        elif word == ">":
            next(lexer)
        elif found[-1] or not re.match(r"\w+=", word):
            found[-1].append(word)
    return [words for words in found if words]


def commands_of(page):
    blocks = (block.text.replace("\\\n", " ") for block in page.blocks("sh"))
    lines = [line for text in blocks for line in text.splitlines()]
    starts = ("make ", "warpfuse ", "pip install ", "python ", "torchrun ")
    lines += [span for span in page.code_spans() if span.startswith(starts)]
    # What is in brackets is for the reader to fill in or leave out.
    return [words for line in lines for words in commands(re.sub(r" \[[^]]*\]", "", line))]


def check_make(arguments):
    makefile = (ROOT / "Makefile").read_text()
    for word in arguments:
        if "=" in word:
            assert f"$({word.split('=')[0]})" in makefile, f"make has no setting {word}"
        elif not word.startswith("-"):
            assert re.search(rf"^{word}:", makefile, re.MULTILINE), f"make has no target {word}"


def check_warpfuse(arguments):
    try:
        status = cli.main(arguments)
    except SystemExit as stop:
        status = stop.code
    assert status == 0, f"warpfuse refuses {arguments}"


def check_script(arguments):
    """Running it for its --help would take seconds, to import its framework."""
    for place, script in enumerate(arguments):
        if script.endswith(".py") and script.startswith(SOURCE_FOLDERS):
            folder = (ROOT / script).parent
            sources = [ROOT / script, *folder.glob("common/*.py")]
            source = "".join(path.read_text() for path in sources)
            for flag in (w.split("=")[0] for w in arguments[place:] if w.startswith("--")):
                assert flag == "--help" or f'"{flag}"' in source, f"{script} has no {flag}"


def check_pip(arguments):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for extras in re.findall(r"(?:\.|warpfuse)\[([\w,]+)\]", " ".join(arguments)):
        assert set(extras.split(",")) <= set(project["optional-dependencies"])


CHECKS = {
    "make": check_make,
    "warpfuse": check_warpfuse,
    "python": check_script,
    "torchrun": check_script,
    "pip": check_pip,
}


@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)], ids=str)
def test_commands(page, monkeypatch):
    monkeypatch.setattr(bench, "run", lambda _: 0)
    for program, *arguments in commands_of(page):
        for word in (program, *arguments):
            if word.startswith(SOURCE_FOLDERS):
                assert any(ROOT.glob(word)), f"there is no {word}"
        if program in CHECKS:
            CHECKS[program](arguments)
