"""Whatever a page points at exists: pages, headings, files, settings, functions and arguments."""

import ast
import functools
import importlib
import inspect
import re
from urllib.parse import unquote, urlsplit

import pytest

import warpfuse as wf
from documentation.pages import PAGES, ROOT, SOURCE_FOLDERS, Page

each_page = pytest.mark.parametrize("page", PAGES, ids=str)

LANGUAGES = ("python", "diff", "sh", "cpp", "cmake", "text")
MODULES_WITH_SIGNATURES = ("warpfuse", "warpfuse.compat.jax_sparse")


def local_links(page):
    """Each is a file, and a heading or else ""."""
    for link in map(urlsplit, page.links()):
        if not link.scheme:
            path = (page.path.parent / unquote(link.path)).resolve() if link.path else page.path
            yield path, unquote(link.fragment)


@functools.cache
def source_text():
    """All but the pages and these tests, which would find their own words."""
    folders = (ROOT / name for name in SOURCE_FOLDERS if name not in ("docs/", "benchmarks/"))
    paths = [
        ROOT / "Makefile",
        ROOT / "CMakeLists.txt",
        *(p for f in folders for p in f.rglob("*")),
    ]
    return "\n".join(
        path.read_text(errors="ignore")
        for path in paths
        if path.is_file()
        and path.suffix not in (".so", ".pyc")
        and "documentation" not in path.parts
    )


@each_page
def test_links_lead_somewhere(page):
    for path, heading in local_links(page):
        assert path.exists(), f"there is no {path}"
        assert not heading or heading in Page(path).anchors(), f"{path} has no #{heading}"


def test_the_readme_leads_to_every_page():
    reached, waiting = set(), [ROOT / "README.md"]
    while waiting:
        if (path := waiting.pop()).suffix == ".md" and path not in reached and path.exists():
            reached.add(path)
            waiting += [target for target, _ in local_links(Page(path))]
    assert [str(page) for page in PAGES if page.path not in reached] == []


def test_the_code_cites_pages_that_exist():
    cited = set(re.findall(r"\bdocs/[\w/-]+\.md", source_text()))
    assert cited
    assert [path for path in cited if not (ROOT / path).exists()] == []


@each_page
def test_files_settings_and_functions_exist(page):
    for span in page.code_spans():
        if span.startswith(SOURCE_FOLDERS) and re.fullmatch(r"[\w./*-]+", span):
            assert any(ROOT.glob(span)), f"there is no {span}"
    text = page.path.read_text(encoding="utf-8")
    for setting in set(re.findall(r"WARPFUSE_[A-Z_]*[A-Z]", text)):
        assert setting in source_text(), f"nothing reads {setting}"
    for name in set(re.findall(r"\bwf\.((?:sparse\.)?\w+)", text)):
        assert functools.reduce(getattr, name.split("."), wf)


def without_annotations(function):
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(inspect.Signature(parameters))


@each_page
def test_no_block_escapes_the_tests(page):
    """A fence names its language. An indented block holds signatures, which must be true."""
    modules = [importlib.import_module(name) for name in MODULES_WITH_SIGNATURES]
    for block in page.blocks():
        if block.language:
            assert block.language in LANGUAGES, f"line {block.line}"
            continue
        signatures = re.findall(r"^(?:wf\.)?([\w.]+)(\(.*?\))(?: ->.*?)?$", block.text, re.M | re.S)
        assert signatures, f"the block on line {block.line} needs a language, of {LANGUAGES}"
        for name, parameters in signatures:
            first, *rest = name.split(".")
            module = next(module for module in modules if hasattr(module, first))
            shown = ast.parse(f"def f{parameters}: ...").body[0].args
            function = functools.reduce(getattr, (first, *rest), module)
            assert f"({ast.unparse(shown)})" == without_annotations(function), name
