"""Runs the documentation's examples and notebooks, and checks its links and API reference."""

import inspect
import re
import shlex
from pathlib import Path
from typing import NamedTuple

import pytest
from click.testing import CliRunner

import jaxac
import jaxac.core
from jaxac.cli import main

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("docs/notebooks/*.ipynb"))
FENCED_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


class Example(NamedTuple):
    """A Python block, a TOML block, or one `jaxac` command of a shell block."""

    language: str
    source: str
    line_number: int


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def parse_examples(page, *, needs_gymnax):
    """Returns the examples of `page` that do, or do not, use a gymnax environment."""
    text = page.read_text(encoding="utf-8")
    examples = []
    for match in FENCED_BLOCK.finditer(text):
        language, source = match.groups()
        line_number = text.count("\n", 0, match.start(2)) + 1
        if language == "python" or (language == "toml" and source.startswith("# ")):
            examples.append(Example(language, source, line_number))
        elif language == "sh":
            for index, line in enumerate(source.splitlines()):
                if line.startswith("jaxac "):
                    examples.append(Example(language, line, line_number + index))
    return [example for example in examples if ("gymnax:" in example.source) == needs_gymnax]


def run_examples(page, *, needs_gymnax):
    """Runs the examples in order. The Python blocks have one namespace."""
    namespace = {"__name__": "__main__"}
    for language, source, line_number in parse_examples(page, needs_gymnax=needs_gymnax):
        if language == "python":
            # The padding makes a traceback's line numbers those of the page.
            exec(compile("\n" * (line_number - 1) + source, page, "exec"), namespace)
        elif language == "toml":  # Its first line is a comment with its file's name.
            Path(source.split()[1]).write_text(source, encoding="utf-8")
        else:
            result = CliRunner().invoke(main, shlex.split(source, comments=True)[1:])
            assert result.exit_code == 0, f"{page}:{line_number}: {source}\n{result.output}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if parse_examples(page, needs_gymnax=False)], ids=get_page_id
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page, needs_gymnax=False)


@pytest.mark.gymnax
@pytest.mark.parametrize(
    "page", [page for page in PAGES if parse_examples(page, needs_gymnax=True)], ids=get_page_id
)
def test_gymnax_examples_run(page, tmp_path, monkeypatch):
    """The page's other examples do not run first, so a gymnax block needs its own imports."""
    monkeypatch.chdir(tmp_path)
    run_examples(page, needs_gymnax=True)


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_plots_without_warnings(path, tmp_path):
    # Only the test-slow dependency group has these packages.
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any("Warning" in output.get("text", "") for output in outputs)


def test_relative_links_resolve_in_repository():
    """`make docs` checks the site's links and anchors, after it has rewritten some paths."""
    broken_links = [
        f"{get_page_id(page)}: {target}"
        for page in PAGES + NOTEBOOKS
        for target in re.findall(
            r"\]\((?!http)([^)#]+)", FENCED_BLOCK.sub("", page.read_text(encoding="utf-8"))
        )
        if not (page.parent / target).exists()
    ]
    assert broken_links == []


def test_reference_includes_every_public_name():
    """A `:::` directive documents one object, or every name in a module's `__all__`."""
    directives = {
        path
        for page in ROOT.glob("docs/reference/*.md")
        for path in re.findall(r"^::: (\S+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    }
    missing_names = []
    for name in jaxac.__all__:
        value = getattr(jaxac, name)
        if f"jaxac.{name}" in directives:
            continue
        if inspect.ismodule(value):
            missing_names += {f"jaxac.{name}.{member}" for member in value.__all__} - directives
        else:
            missing_names.append(f"jaxac.{name}")
    core_names = set(jaxac.core.__all__) - set(jaxac.__all__)
    missing_names += {f"jaxac.core.{name}" for name in core_names} - directives
    assert missing_names == []
