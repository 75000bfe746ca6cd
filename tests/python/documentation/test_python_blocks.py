"""The pages' Python runs as it stands: a page's blocks in order, as one program of its own.

A `diff` block runs as it is after the change. A block whose first line starts with "# Needs a GPU"
runs only on one, and one that starts with "# Fragment" is only parsed.
"""

import ast
import os
import re
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import pytest

from documentation.pages import PAGES
from support.language_models import pretrained
from support.requirements import import_for_gpu

OPTIONAL_PACKAGES = ("torch", "jax", "cupy", "scipy", "paddle", "pycbc", "transformers")
FRAGMENT, ON_GPU = "# Fragment", "# Needs a GPU"
PATIENCE_SECONDS = 600


def after_the_change(block):
    lines = ("" if line.startswith("-") else line[1:] for line in block.text.splitlines())
    return replace(block, text="\n".join(lines) + "\n")


def python_blocks(page):
    blocks = page.blocks("python", "diff")
    return [after_the_change(block) if block.language == "diff" else block for block in blocks]


def as_one_program(blocks):
    """Each line keeps its number, so that a traceback points into the page."""
    program = ""
    for block in blocks:
        program += "\n" * (block.line - 1 - program.count("\n")) + block.text
    return program


def programs():
    for page in PAGES:
        whole = [block for block in python_blocks(page) if not block.text.startswith(FRAGMENT)]
        on_cpu = [block for block in whole if not block.text.startswith(ON_GPU)]
        if on_cpu:
            yield pytest.param(page, as_one_program(on_cpu), False, id=f"{page}-cpu")
        if on_cpu != whole:
            yield pytest.param(page, as_one_program(whole), True, id=f"{page}-cuda")


def skip_without_what_it_needs(program, on_gpu):
    imported = re.findall(r"^ *(?:import|from) (\w+)", program, re.MULTILINE)
    for package in (name for name in OPTIONAL_PACKAGES if name in imported):
        if on_gpu and package in ("torch", "jax", "cupy"):
            import_for_gpu(package)
        elif find_spec(package) is None:
            pytest.skip(f"{package} is not installed")
    if on_gpu:
        import_for_gpu("warpfuse")
    for model in re.findall(r'"([\w.-]+/[\w.-]+)"', program if "transformers" in imported else ""):
        pretrained(model)


@pytest.mark.parametrize(("page", "program", "on_gpu"), list(programs()))
def test_a_page_runs(page, program, on_gpu, tmp_path):
    skip_without_what_it_needs(program, on_gpu)
    script = tmp_path / page.path.name
    script.write_text(program, encoding="utf-8")
    settings = {"HF_HUB_OFFLINE": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    ran = subprocess.run(
        [sys.executable, script],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    if ran.returncode != 0:
        pytest.fail(f"{page} ended with {ran.returncode}:\n{ran.stderr}", pytrace=False)


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=str)
def test_a_page_checks_what_it_computes(page):
    """Fragments, and blocks that this machine cannot run, must parse too."""
    blocks = python_blocks(page)
    nodes = ast.walk(ast.parse(as_one_program(blocks), str(page)))
    only_fragments = all(block.text.startswith(FRAGMENT) for block in blocks)
    assert only_fragments or any(isinstance(node, ast.Assert) for node in nodes)
