"""Why a run is not whole. Code decides by a problem's kind; its words are only for people."""

from typing import Literal

from msgspec import Struct

from skillspec_otel.model.text import counted

ProblemKind = Literal[
    "lost",
    "later_export_lost",
    "unreadable",
    "cut_input",
    "missing",
    "conflict",
    "beyond_seal",
    "altered",
    "damaged",
    "no_seal",
    "later_seal_missing",
    "nothing_intact",
    "rewritten",
    "no_receipt",
    "not_all_written",
    "changed_since_import",
    "open_seal",
    "half_written",
    "not_read_back",
    "other_version",
    "failed",
    "unspecified",
]

type Ranges = tuple[tuple[int, int], ...]
"""Positions in a stream: the first and the last of each unbroken stretch, in order."""

_WORDS: dict[ProblemKind, str] = {
    "lost": "lost whole: a run that was sent beside it names it, but none of its spans arrived",
    "later_export_lost": "a later export of it was lost: a run that was sent beside it names it as longer",
    "unreadable": "its sender could not read it{detail}",
    "cut_input": "it is named in a part of the input that is cut short or cannot be read",
    "missing": "missing: {records}",
    "conflict": "in conflict: {records} arrived in two versions. The run was edited between two exports",
    "beyond_seal": "beyond the seal: {records}",
    "altered": "altered: the {noun}s do not match the seal's SHA-256",
    "no_seal": "the seal is missing, so there is no telling how much was sent",
    "later_seal_missing": "it grew after its last seal that arrived, and the later seal is missing",
    "nothing_intact": "none of its spans arrived intact, so even its id is in doubt",
    "rewritten": "its files were rewritten after they were sent; the new version is a run of its own",
    "no_receipt": "it is a partial run, and its receipt is gone",
    "not_all_written": "the Recorder could not write all of it to this directory",
    "changed_since_import": "its files were changed after it was imported",
    "open_seal": "it is whole so far, and more may follow",
    "half_written": "half written: {detail}",
    "not_read_back": "none of its spans can be read back",
    "other_version": "another version comes back",
    "failed": "{detail}",
    "unspecified": "{detail}",
}
_EXPORT_AGAIN = (
    "Spans are lost to sampling, full queues or size limits, or are still on their way. To mend this, run plain "
    "`skillspec-otel export`, without --new or --since, on the sender's whole folder (a Recorder's trace_dir), since "
    "more runs may be lost than can be named."
)
_MENDS: dict[ProblemKind, str] = {
    **dict.fromkeys(["lost", "later_export_lost", "missing", "no_seal", "later_seal_missing"], _EXPORT_AGAIN),
    "damaged": "To mend this, find the cause with `skillspec-otel doctor`, remove it, and export the run again.",
    "nothing_intact": "If its id was altered too, remove the folder that `import` makes under that id.",
    "unreadable": "To mend this, run `skillspec-otel export` on the sender, mend what it names, and export again.",
    "cut_input": "To mend this, fetch or export that file again, or let its writer finish.",
    "open_seal": "If its writer is gone, replace any half-written last row with a whole one, and export its directory "
    "with --final.",
    "rewritten": "No export mends this, since the two versions disagree. Find out why the run was edited.",
}
_NOUNS = {"decision": "decision event", "ledger": "ledger row", "rsi": "RSI line"}
_MOST_RANGES_NAMED = 8


class Problem(Struct, frozen=True, omit_defaults=True):
    kind: ProblemKind
    stream: str = ""
    positions: Ranges = ()
    count: int = 0
    """With `missing`, how many records the stream should have, if that is known. With `damaged`, how many spans."""
    detail: str = ""
    """The likely cause, or what the kind alone does not say."""

    def __str__(self) -> str:
        if self.kind == "damaged":
            held = "a seal" if self.stream == "seal" else self._records()
            holding = f" holding {held}" if held else ""
            return f"altered: {counted(self.count, 'span')}{holding}. Likely cause: {self.detail}"
        words = _WORDS[self.kind].format(records=self._records(), noun=_NOUNS.get(self.stream), detail=self.detail)
        return f"{words} of {self.count:,}" if self.count else words

    def _records(self) -> str:
        """Such as `ledger rows 2, 7-9`."""
        if not self.positions:
            return ""
        named = [str(first) if first == last else f"{first}-{last}" for first, last in self.positions]
        is_one = len(named) == 1 and "-" not in named[0]
        noun = _NOUNS.get(self.stream, "record") + ("" if is_one else "s")
        more = " and more" if len(named) > _MOST_RANGES_NAMED else ""
        return f"{noun} {', '.join(named[:_MOST_RANGES_NAMED])}{more}"


def how_to_mend(problems: list[Problem]) -> list[str]:
    return list(dict.fromkeys(_MENDS[problem.kind] for problem in problems if problem.kind in _MENDS))


def kinds_of(problems: list[Problem]) -> list[ProblemKind]:
    return [problem.kind for problem in problems]


def words_of(problems: list[Problem]) -> list[str]:
    return [str(problem) for problem in problems]
