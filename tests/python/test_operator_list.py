"""Keeps the list in docs/operators.md equal to the importer's table.

To rewrite the list, run this file as a script.
"""

import itertools
import textwrap
from pathlib import Path

import onnx

from harness import command

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
MARKER = "<!-- tests/python/test_operator_list.py writes the rest of this page. -->\n"


def section(title, names):
    paragraph = textwrap.fill(", ".join(names) + ".", 120, break_on_hyphens=False)
    return f"\n## {title}\n\n{paragraph}\n"


def current_page():
    table = command("ops", "--json").json()
    text = PAGE.read_text().partition(MARKER)[0] + MARKER
    for domain, rows in itertools.groupby(table["operators"], lambda row: row["domain"]):
        text += section(f"`{domain}`", [f"{row['name']}-{row['since']}" for row in rows])
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    supported = {row["name"] for row in table["operators"] if row["domain"] == "ai.onnx"}
    return text + section("Missing from `ai.onnx`", sorted(standard - supported))


def test_the_list_is_current():
    assert PAGE.read_text() == current_page(), f"run {Path(__file__).name} to rewrite the list"


if __name__ == "__main__":
    PAGE.write_text(current_page())
