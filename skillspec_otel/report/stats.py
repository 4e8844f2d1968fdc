"""What `stats` found, as a table."""

from collections.abc import Callable

from skillspec_otel.gate.stats import Estimate, Group, Stats, Tokens
from skillspec_otel.report import summary
from skillspec_otel.report.layout import table

_ON_RATES = "A fail rate is among runs that were judged and have a ledger. In brackets is its 95% interval."
_ON_TOKENS = "Tokens are the mean of the runs that recorded any; in brackets, how many did."
_ON_VERSIONS = "A change is against the version above, in points. The tasks may have changed too, so it is no proof."

type _Columns = dict[str, Callable[[Group], object]]


def stats_lines(stats: Stats) -> list[str]:
    """A column that no group fills is left out."""
    columns: _Columns = {"SKILL": lambda group: group.skill_id} | {stats.by.upper(): lambda group: group.name}
    if stats.by == "proof":
        columns |= {"MISSING IN": summary.runs_lacking, "WHAT TO CHANGE": lambda group: group.description}
    else:
        columns |= _figures()
    filled = {name: cell for name, cell in columns.items() if any(cell(group) is not None for group in stats.groups)}
    lines = table(list(filled), [[cell(group) for cell in filled.values()] for group in stats.groups])
    explanations = {
        "FAIL RATE": _ON_RATES,
        "TOKENS A RUN": _ON_TOKENS,
        "CHANGE": _ON_VERSIONS,
        "WHAT TO CHANGE": summary.WARNING_ON_PROOF,
    }
    if not stats.groups:
        return [f"No {stats.by} is {'missing in' if stats.by == 'proof' else 'known of'} these runs."]
    return [*lines, "", *(words for name, words in explanations.items() if name in filled)]


def _figures() -> _Columns:
    return {
        "RUNS": lambda group: f"{group.runs:,}",
        "FAILED": lambda group: f"{group.outcomes['failed']:,}",
        "FAIL RATE": lambda group: group.fail_rate and _percent(group.fail_rate),
        "CHANGE": lambda group: group.change and f"{group.trend} {_points(group.change)}",
        "UNPROVEN": lambda group: f"{group.outcomes['unproven']:,}",
        "PASSED": lambda group: f"{group.outcomes['passed']:,}",
        "DECISION ONLY": lambda group: group.outcomes["decision_only"] or None,
        "INCOMPLETE": lambda group: group.outcomes["incomplete"] or None,
        "NOT JUDGED": lambda group: group.outcomes["not_judged"] or None,
        "TOKENS A RUN": lambda group: _mean(group.tokens),
        "ESTIMATED": lambda group: _mean(group.estimated_tokens),
        "NOTE": lambda group: group.description,
    }


def _percent(rate: Estimate) -> str:
    return f"{rate.value:.0%} ({rate.low * 100:.0f} to {rate.high * 100:.0f})"


def _points(change: Estimate) -> str:
    return f"{change.value * 100:+.0f} ({change.low * 100:+.0f} to {change.high * 100:+.0f})"


def _mean(tokens: Tokens | None) -> str | None:
    return f"{tokens.mean:,} ({tokens.runs:,})" if tokens else None
