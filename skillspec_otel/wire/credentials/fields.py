"""Credentials that a record's structure gives away: a field's name, the item before, or a command's other words."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from skillspec_otel.wire.credentials import values
from skillspec_otel.wire.credentials.finding import find_credentials
from skillspec_otel.wire.credentials.names import is_about_a_value, kind_of
from skillspec_otel.wire.credentials.values import MOST_BYTES_JUDGED, Value

FIELD_RULE = "field"

_HEADER = re.compile(r"(?i:authorization|cookie)\Z|\AOTEL_\w*HEADERS\Z")
_COOKIES = re.compile(r"cookie(?:s|_?jar)?\Z", re.IGNORECASE)
_SHORTEST_NUMERIC_TOKEN = 6  # below this, a number named `token` is a count or an index
_FIELDS_WITH_A_VALUE = ("value", "parametervalue", "text")
_FIELDS_WITH_ITS_NAME = ("name", "key", "parameterkey", "parametername")
_FIELDS_WITH_ITS_LABEL = ("element", "selector", "label", "field")


class Secret(NamedTuple):
    """One of several strings is a credential, from `offset` to its end."""

    at: int
    name: str = ""
    offset: int = 0
    rule: str = FIELD_RULE


def holds_credentials(name: str) -> bool:
    """Whether the fields within a field of this name are credentials, whatever they are called."""
    return kind_of(name) is not None or _COOKIES.search(name) is not None


def is_secret_field(text: str, name: str, outer_name: str = "") -> bool:
    """`outer_name` is that of the nearest field around it that `holds_credentials`."""
    value = Value(text[:MOST_BYTES_JUDGED], is_quoted=True, name=name, own_name=name)
    if _fits(value) or _is_secret_header(name, text):
        return True
    if not outer_name or is_about_a_value(name):
        return False
    value.name = outer_name
    return values.is_secret_cookie(value) if _COOKIES.search(outer_name) else _fits(value)


def is_secret_number(digits: bytes, name: str) -> bool:
    kind = kind_of(name)
    return kind == "password" or (kind == "token" and len(digits) >= _SHORTEST_NUMERIC_TOKEN)


def secrets_in_list(items: list[str], program: str) -> Iterator[Secret]:
    """It may be a command's words, with or without its program, or names and their values in turn."""
    words = [item.encode(errors="surrogatepass") for item in (program, *items)]
    starts = list(accumulate((len(word) + 1 for word in words), initial=0))
    for start, _, rule in sorted(find_credentials(b" ".join(words)), reverse=True):
        if word := bisect_right(starts, start) - 1:
            yield Secret(word - 1, offset=start - starts[word], rule=rule)
    for index, (name, text) in enumerate(pairwise(items), 1):
        if _is_secret_after(name, text):
            yield Secret(index, name)


def secrets_in_object(names: list[str], texts: list[str], outer_name: str) -> Iterator[Secret]:
    """One field may give the name of another's value, or say that a browser types it into a password field."""
    indexes = {name.lower(): index for index, name in enumerate(names)}
    for index in (indexes[field] for field in _FIELDS_WITH_A_VALUE if field in indexes):
        for name in (texts[indexes[field]] for field in _FIELDS_WITH_ITS_NAME if field in indexes):
            if is_secret_field(texts[index], name, outer_name):
                yield Secret(index, name)
        for label in (texts[indexes[field]] for field in _FIELDS_WITH_ITS_LABEL if field in indexes):
            if "password" in label.lower() and is_secret_field(texts[index], "password"):
                yield Secret(index)


def _is_secret_after(item_before: str, text: str) -> bool:
    value = Value(text[:MOST_BYTES_JUDGED], is_quoted=True, name=item_before)
    if not re.fullmatch(r"[\w.-]{1,100}", item_before):
        return False
    if item_before.startswith("-"):
        return not text.startswith("--") and _fits(value)
    return values.is_second_of_pair(value) or _is_secret_header(item_before, text)


def _fits(value: Value) -> bool:
    """Structure leaves no doubt of what is given to a name, so even a few letters count."""
    is_sure = kind_of(value.name) in ("password", "token")
    return values.could_be_chosen(value) if is_sure else values.fits_its_name(value)


def _is_secret_header(name: str, text: str) -> bool:
    return _HEADER.search(name) is not None and any(find_credentials(f"{name}: {text}".encode(errors="replace")))
