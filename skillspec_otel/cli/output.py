"""Messages go to standard error, results to standard output."""

from __future__ import annotations

import json
from typing import Any

import click
import msgspec

from skillspec_otel.model.errors import SkillSpecOtelError
from skillspec_otel.model.text import printable


def say(message: object) -> None:
    click.echo(printable(message), err=True)


def say_error(error: SkillSpecOtelError) -> None:
    say(f"error: {error}")


def print_json(value: Any) -> None:
    # The standard encoder, because its ASCII output holds nothing that a terminal acts on.
    click.echo(json.dumps(msgspec.to_builtins(value, enc_hook=str), indent=2))
