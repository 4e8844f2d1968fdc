"""Tables, for a terminal and for Markdown."""

from collections.abc import Sequence

from skillspec_otel.model.text import markdown_text, printable

type Rows = Sequence[Sequence[object]]


def table(header: Sequence[str], rows: Rows) -> list[str]:
    cells = [list(header), *([printable("-" if cell is None else cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]


def markdown_table(header: Sequence[str], rows: Rows) -> list[str]:
    cells = ([markdown_text("" if cell is None else cell) for cell in row] for row in rows)
    return [*(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *cells)), ""]


def shortened(text: str, most: int) -> str:
    """On one line. It must have been masked already."""
    line = " ".join(text[: 4 * most].split())
    return line if len(line) <= most and len(text) <= 4 * most else line[: most - 1] + "…"


def to_the_minute(time: str | None) -> str | None:
    return time and time[:16].replace("T", " ")
