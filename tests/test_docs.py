"""The manual names what the product has, and its links lead somewhere. test_manual.py runs what it shows."""

import re
from typing import get_args

import pytest

import skillspec_otel
from skillspec_otel import rsi
from skillspec_otel.model.problems import ProblemKind
from skillspec_otel.wire import keys
from skillspec_otel.wire.fields import TABLES
from tests.support.manual import PAGES
from tests.support.peers import ROOT


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md", "benchmarks/README.md"])
def test_every_link_leads_somewhere(page):
    page = ROOT / page
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES if f"({page})" not in readme] == ["README.md"]


def test_the_python_page_names_everything_public():
    page = (ROOT / "docs/python.md").read_text()
    names = [*skillspec_otel.__all__, *(f"rsi.{name}" for name in rsi.__all__)]
    assert [name for name in names if not re.search(rf"`{name}[`(]", page)] == ["__version__"]


def test_the_wire_format_page_names_every_key_and_field():
    def names(table):
        for name, field in table.items():
            yield from names(field) if isinstance(field, dict) else [name]

    page = (ROOT / "docs/wire-format.md").read_text()
    constants = [
        value
        for value in vars(keys).values()
        if isinstance(value, str) and value.startswith(("skillspec.", "harness_rsi."))
    ]
    fields = [name for table in TABLES.values() for name in names(table)]
    assert [key for key in constants if key not in page and key != keys.EVENT] == []
    assert [name for name in fields if not re.search(rf"[`.]{name}`", page)] == []


def test_the_import_page_names_every_kind_of_problem():
    page = (ROOT / "docs/import.md").read_text()
    assert [kind for kind in get_args(ProblemKind) if f"`{kind}`" not in page] == []


def test_every_file_that_the_development_page_names_is_there():
    named = re.findall(r"`(\w+/\w+\.py)`", (ROOT / "docs/development.md").read_text())
    assert len(named) > 20
    assert [name for name in named if not (ROOT / "skillspec_otel" / name).exists()] == []
