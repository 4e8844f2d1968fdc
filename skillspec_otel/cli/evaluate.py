import os
import time

import click

from skillspec_otel import config
from skillspec_otel.backends.settings import resource_settings
from skillspec_otel.cli import options
from skillspec_otel.cli.output import print_json, say
from skillspec_otel.export.scores import score_span, send_scores
from skillspec_otel.model.scores import BOUNDS, late_item, new_late_id, score
from skillspec_otel.runs.names import check_run_id
from skillspec_otel.wire import keys
from skillspec_otel.wire.escaping import unescaped


def number(text: str) -> int | float:
    try:
        return int(text) if text.lstrip("+-").isdigit() and len(text) < 16 else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number; write it like 0.75") from None


# Unknown options pass as arguments so that a VALUE may be negative.
@click.command("evaluate", context_settings={"ignore_unknown_options": True})
@click.argument("run_id")
@click.argument("name")
@click.argument("value", type=number)
@click.option("--target", required=True, type=number, help="The value that is wanted.")
@click.option("--weight", type=number, help="How much it matters.  [default: 1]")
@click.option("--bound", type=click.Choice(BOUNDS), help="Any value up to the target, or from it upwards, meets it.")
@click.option("--turn", metavar="ID", help="The turn that it judges.")
@click.option("--key", default="", metavar="KEY", help="If several runs have this id: the key in the one's receipt.")
@options.destination
@options.only_headers_to_send
@options.masking()
@options.as_json
def command(
    run_id: str,
    name: str,
    value: float,
    target: float,
    weight: float | None,
    bound: str | None,
    turn: str | None,
    key: str,
    to: str | None,
    endpoint: str | None,
    protocol: str | None,
    otlp_headers: dict[str, str],
    mask: tuple[str, ...],
    keep: tuple[str, ...],
    as_json: bool,
) -> None:
    """Score a run after the fact. The next import puts the score in its rsi.late.jsonl.

    A file given to --to is appended to.

    \b
    Example:
      skillspec-otel evaluate run-17 user_rating/v1 0.8 --target 1
    """
    if key and len(key) != 32:
        raise click.BadParameter("give all 32 digits of the key", param_hint="--key")
    now_ns, item_id = time.time_ns(), new_late_id()
    item = late_item(check_run_id(run_id, "RUN_ID"), item_id, score(name, value, target, weight, bound), now_ns, turn)
    span = score_span(item, now_ns, key, resource_settings(os.environ), config.policy_of("full", mask, keep))
    send_scores([span], config.destination(config.Sending(to, endpoint, protocol, otlp_headers)))
    sent_id = unescaped(span.attributes)[keys.RUN_ID]
    if as_json:
        print_json({"runs": [{"run_id": sent_id, "status": "scored", "path": to, "item_id": item_id}]})
    say(f"Sent the score for {sent_id}, as item {item_id}.")
