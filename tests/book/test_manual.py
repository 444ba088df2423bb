"""The manual's examples run, and it covers what the package exports."""

import importlib
import inspect
import re
from collections import namedtuple
from dataclasses import make_dataclass

import pytest

from tools.notebooks import ROOT

API = (ROOT / "book" / "reference" / "api.md").read_text(encoding="utf-8")
PAGES = {
    "README.md": 20_000,
    "book/index.md": 20_000,
    "book/reference/agents.md": 20_000,
    "book/reference/ppo.md": 1000,
    "book/reference/fine_tuning.md": 1000,
    "book/reference/meta_learning.md": 4000,
    "book/reference/off_policy.md": 2000,
    "book/reference/from_data.md": 1000,
    "book/reference/exploring.md": 200,
    "book/reference/atari.md": 1000,
    "book/reference/deployment.md": 0,
    "book/reference/other_libraries.md": 2000,
    "book/reference/own_agent.md": 1500,
    "book/reference/auxiliary.md": 1000,
    "book/reference/scale.md": 4000,
    "book/reference/debugging.md": 10_000,
}
PACKAGES = [
    "auxiliary",
    "data",
    "data.samplers",
    "diagnostics",
    "envs",
    "equations",
    "exploration",
    "networks",
    "teaching",
    "training",
]


@pytest.mark.parametrize(
    ("page", "steps"),
    [
        pytest.param(page, n, marks=[pytest.mark.long] if n >= 4000 else [])
        for page, n in PAGES.items()
    ],
)
def test_the_python_examples_run(page, steps, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / page).read_text(encoding="utf-8")
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, namespace)
    assert namespace.get("agent", namespace.get("tuner")).steps >= steps


def test_the_loop_of_ones_own_runs():
    text = (ROOT / "book/reference/batches.md").read_text(encoding="utf-8")
    namespace = {}
    exec(
        "".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), namespace
    )
    assert namespace["target"].ticks == 100


def test_the_architectures_picture_names_every_folder_and_no_lost_file():
    picture = ROOT / "book" / "_static" / "architecture.svg"
    labels = re.findall(
        r'class="code"[^>]*>([^<]+)<', picture.read_text("utf-8")
    )
    shown = set(re.findall(r"[\w/]+", " ".join(labels)))
    files = list((ROOT / "rlbook").glob("*/**/*.py"))
    folders = {f"{file.parent.name}/" for file in files}
    assert folders <= shown <= folders | {file.stem for file in files}


def test_the_readmes_links_lead_somewhere():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    targets = re.findall(r"\]\(([^)#]+)", readme)
    assert targets
    assert [t for t in targets if not (ROOT / t).exists()] == []


@pytest.mark.parametrize("name", PACKAGES)
def test_every_export_reaches_the_api_page(name):
    package = importlib.import_module(f"rlbook.{name}")
    assert f".. automodule:: rlbook.{name}\n" in API
    # autodoc skips what has no docstring.
    exports = {export: getattr(package, export) for export in package.__all__}
    assert [
        n for n, item in exports.items() if not is_described(n, item)
    ] == []


def is_described(name, item):
    """Whether someone wrote its docstring, or the API page names it."""
    if not (
        inspect.isclass(item)
        or inspect.isroutine(item)
        or inspect.ismodule(item)
    ):
        return name in API  # a constant has only its type's docstring
    # A dataclass or a named tuple that has none is given its signature.
    text = item.__doc__ or ""
    return bool(text) and not text.startswith(f"{item.__name__}(")


def test_a_docstring_that_python_made_up_does_not_count():
    bare = make_dataclass("Bare", ["x"])
    written = make_dataclass("Written", ["x"], namespace={"__doc__": "An x."})
    assert is_described("Written", written)
    assert not is_described("Bare", bare)
    assert not is_described("Pair", namedtuple("Pair", "x y"))
    assert not is_described("UNLISTED", {})
