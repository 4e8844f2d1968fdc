"""What a value looks like. The surer a place is to hold a credential, the less it asks of the value."""

import re

from msgspec import Struct

from skillspec_otel.model.lazy import lazy_pattern
from skillspec_otel.wire.credentials.names import is_about_a_value, is_variable, kind_of, word_set, words_in
from skillspec_otel.wire.credentials.ordinary import MESSAGE_WORDS, SENTENCE_WORDS, is_ordinary_word

MOST_BYTES_JUDGED = 200


class Value(Struct, gc=False):
    """Some text in a place where a credential may stand."""

    text: str
    """Of a long one, only the start."""
    is_quoted: bool = False
    name: str = ""
    """What it is given as the value of, if anything."""
    own_name: str = ""
    """If it is one of several pairs under that name, or in one header."""
    separator: str = ""
    """What stands between the name and it."""
    before: str = ""
    """The last of its line before the name."""
    after: str = ""
    """The first of its line after it."""


_PLACEHOLDER = lazy_pattern(
    r"""(?xs)
      \d{0,3} | [xX\W]+ | \W*(?i:masked|redacted|hidden|removed)\W*
    | \$(?:[A-Z_][A-Z0-9_]*|[a-zA-Z_]+|\d|env:\w+)(?:[^\w$@!#%^&*].*)?  # $API_KEY
    | (?:[$#]\{|\$\(|\{\{|<%|%\().* | \{[\w.\[\]'"()!]*\}.* | %\w+%? | @\w+@ | __\w+__  # what a template fills in
    | <[/|]?[a-zA-Z][a-zA-Z_ |-]*(?:>.*)? | \[[A-Za-z_ -]+\]
    | .*(?:\.\.\.|…|\*\*\*|\[MASKED\]).* | (?:[a-zA-Z]+[-_])+[xX]{4,}
    | (?i:(?:[a-z]+[-_ ])*(?:your|insert|replace|placeholder|dummy)[a-z_ -]*|[a-z_ -]+[-_ ]here)
    | (?i:true|false|null|none|nil|undefined|pass(?:word|wd)?|pwd|secret|token|key|api[-_]?key)
    | [~^<>=v]*\d+(?:\.[\dx*]+){1,2}(?:-[\w.]+)?  # a version
    """
)
_PATH = lazy_pattern(
    r"(?:~|\.\.?|[A-Z]:|@)?[/\\]+\.?(?:[a-z_-]{2,}\d?|[A-Z][a-z]+)(?:[/\\. ].*)?|(?:~|\.\.?)/.*|[a-z][a-z0-9+]*://.*"
    r"|(?:[\w.@-]+/)*[\w.@-]+\.(?:txt|json|jsonl|ya?ml|toml|env|pem|key|crt|p12|md|log|py|[jt]sx?|rs|go|rb|sh|html)"
    r"|[a-z_-]+(?:/[a-z_-]+)+|arn:.*|(?:env|file|vault):[A-Za-z_/].*"
)
_IDENTIFIER = lazy_pattern(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{40}|(?:sha\d+[:-])\S+|[0-9a-f]{64}|run-\d.*"
)
_EXPRESSION = lazy_pattern(r"[&*!:@(\[<]*([A-Za-z_]\w*)(?:!?[(\[<]|(?:\??\.|::|->)[A-Za-z_])")
_PIECE = lazy_pattern(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_UNPRONOUNCEABLE = lazy_pattern(r"(?i)[b-df-hj-np-tv-xz]{6}|q[^u]")
_VOWEL = lazy_pattern("(?i)[aeiouy]")
_LIKE_A_PASSWORD = lazy_pattern(r"[A-Za-z]\d|\d[A-Za-z]|\w[!@#$%^&*+]|[!#$%^&*]\w")
_NEXT_WORD = lazy_pattern(r" +([a-z]+)(?:[ .,?]|$)")
_ENDS_A_CLAUSE = frozenset(["and", "then", "to", "for", "on", "at", "with", "please"])
_SHORT_WORDS = word_set("Is Or To Of In On By As At Up No Id Fn Db HTTP HTTPS HTML XML SQL SSL TLS JWT")
_STARTS_A_LINE = lazy_pattern(r"""[\s>#*+"'-]*(?:export |set )?""")


def is_placeholder(text: str) -> bool:
    """Whether it only stands for a credential, as `$API_KEY` and `<token>` do."""
    return _PLACEHOLDER().fullmatch(text) is not None and not (text[0:1] in "{<%[" and _has_random_part(text))


def is_literal(value: Value) -> bool:
    """For a place that holds nothing but credentials."""
    return not is_placeholder(value.text)


def could_be_chosen(value: Value) -> bool:
    """Whether somebody could have it as a password: it is no placeholder, path, code, or word of ordinary talk."""
    text = value.text
    if is_placeholder(text) or _PATH().fullmatch(text) or is_ordinary_word(text.lstrip("([")) or text == value.name:
        return False
    if value.is_quoted:
        return _has_random_part(text) or not re.search("[ |]", text) or MESSAGE_WORDS.isdisjoint(words_in(text))
    return not _is_code(value)


def is_unusual(value: Value) -> bool:
    """Whether it stands out from prose, as `hunter2` does."""
    text = value.text
    is_mixed = len(text) >= 6 and " " not in text and _LIKE_A_PASSWORD().search(text) is not None
    return (is_mixed or _has_random_part(text)) and could_be_chosen(value)


def is_random(value: Value) -> bool:
    return len(value.text) >= 12 and _has_random_part(value.text) and could_be_chosen(value)


def is_key_after_prefix(value: Value) -> bool:
    """For what begins as a vendor's keys do. So do `sk-learn-compatible-estimators` and `npm_config_registry`."""
    longest_part = max(map(len, re.split(r"[-_.]", value.text)))
    return (longest_part >= 16 or _has_random_part(value.text)) and not is_placeholder(value.text)


def fits_its_name(value: Value) -> bool:
    """For a place that plainly gives a name its value, such as a JSON field."""
    kind = kind_of(value.name)
    if kind == "possible":
        is_some_id = _IDENTIFIER().fullmatch(value.text) and not is_variable(value.name)
        return is_unusual(value) and not is_some_id and " " not in value.text
    if kind == "token" and not is_variable(value.name) and _is_name_of_something(value.text):
        return False
    return kind is not None and could_be_chosen(value)


def stands_out_by_its_name(value: Value) -> bool:
    """For a place that may as well be prose, or a list of names."""
    if kind_of(value.name) == "password" and value.text.isdigit():
        return len(value.text) >= 6
    return is_unusual(value) and fits_its_name(value)


def is_assigned_secret(value: Value) -> bool:
    """For `name=value` and `name: value`, which code and prose are as full of as settings are."""
    separator = value.separator.strip("""\\"']*`""")
    if value.is_quoted or separator == "=":
        return fits_its_name(value)
    if separator in (":", ":-"):  # with no space, as in an image's tag or an ARN
        return not value.before.endswith(":") and stands_out_by_its_name(value)
    if kind_of(value.name) == "password":
        return fits_its_name(value) if _ends_clause(value) else stands_out_by_its_name(value)
    is_name_of_a_setting = _STARTS_A_LINE().fullmatch(value.before) or "-" in value.name or "_" in value.name
    is_setting = ":" in separator and is_name_of_a_setting and value.after.strip() in ("", "'", '"')
    return fits_its_name(value) if is_setting and not value.text.istitle() else stands_out_by_its_name(value)


def is_secret_with_spaces(value: Value) -> bool:
    """For the rest of a line of settings. The line may also be a sentence, a declaration or a command."""
    first, *others = words = value.text.split() or [""]
    is_chosen = kind_of(value.name) == "password" or value.name.lower().endswith("_secret")
    if not others or not is_chosen or is_placeholder(first) or _is_code(Value(first)):
        return False
    if value.separator == "=" and "." not in value.name:  # a shell would run the other words
        return first.isalpha() and not _has_random_part(first) and all(word.isalnum() for word in others)
    if any(word in ("|", "=", "?", "+", "or") or word.endswith((":", ",", ";")) or "(" in word for word in words):
        return False
    is_prose = (
        value.text.endswith(".")
        or not MESSAGE_WORDS.isdisjoint(words)
        or sum(map(is_ordinary_word, words)) * 2 >= len(words)
    )
    return not is_prose


def is_random_and_no_id(value: Value) -> bool:
    """For a word that only stands near talk of a credential. Hashes and most ids are in one case, or in hex."""
    text = value.text
    return not (text.islower() or text.isupper()) and is_random(value)


def is_secret_option(value: Value) -> bool:
    """For `--password VALUE`. People also write about such options."""
    if value.text.startswith("id="):  # how a build names a secret that it mounts
        return False
    words_before = words_in(value.before)
    is_talked_about = bool(words_before) and words_before[-1] in SENTENCE_WORDS
    if value.is_quoted or (_ends_clause(value) and not is_talked_about and not value.text.startswith("-")):
        return fits_its_name(value)
    return not value.text.startswith("--") and stands_out_by_its_name(value)


def is_secret_in_prose(value: Value) -> bool:
    """For `the password is VALUE`, and for `token VALUE` with nothing between."""
    if re.match(r"-|[a-zA-Z_]+=[^=]", value.text):  # the next option or setting
        return False
    is_stated = value.separator.rstrip("\"'` ").endswith(("is", ":", "="))
    if kind_of(value.name) == "password":
        is_last_word = is_stated and value.text.isalpha() and value.after[:1] in ("", ".", ",")
        return fits_its_name(value) if value.is_quoted or is_last_word else stands_out_by_its_name(value)
    if not is_stated and _IDENTIFIER().fullmatch(value.text) and value.name.isalpha():
        return False
    return (is_stated or is_random(value)) and stands_out_by_its_name(value)


def is_secret_argument(value: Value) -> bool:
    """For `setPassword("VALUE")`. What `get_secret("VALUE")` takes is a name."""
    sets_it = value.name.rpartition(".")[2].lower().startswith(("set", "with"))
    return value.is_quoted and (fits_its_name(value) if sets_it else stands_out_by_its_name(value))


def is_second_of_pair(value: Value) -> bool:
    """For `("NAME", "VALUE")`, which may also be two names."""
    if value.is_quoted and is_variable(value.name) and not is_variable(value.text):
        return fits_its_name(value)
    return value.is_quoted and stands_out_by_its_name(value)


def is_quoted_secret(value: Value) -> bool:
    """For code, where only a literal can be one."""
    return value.is_quoted and fits_its_name(value)


def is_quoted_password(value: Value) -> bool:
    return value.is_quoted and could_be_chosen(value)


def is_quoted_or_unusual(value: Value) -> bool:
    return is_quoted_password(value) or (is_random(value) and not _IDENTIFIER().fullmatch(value.text))


def is_secret_below(value: Value) -> bool:
    """For the lines under a name. If they have names of their own, they may only describe a secret."""
    if value.own_name:
        return not is_about_a_value(value.own_name) and stands_out_by_its_name(value)
    return fits_its_name(value) if kind_of(value.name) == "password" else stands_out_by_its_name(value)


def is_after_scheme(value: Value) -> bool:
    """For what follows `Authorization: Basic`."""
    return is_unusual(value) or (_ends_clause(value) and could_be_chosen(value))


def is_secret_cookie(value: Value) -> bool:
    name = value.own_name.lower()
    if name in ("path", "domain", "expires", "max-age", "samesite"):
        return False
    return could_be_chosen(value) if re.search("sess|sid|auth|token|jwt", name) else is_unusual(value)


def _ends_clause(value: Value) -> bool:
    next_word = _NEXT_WORD().match(value.after)
    return not next_word or next_word[1] in _ENDS_A_CLAUSE


def _is_code(value: Value) -> bool:
    text = value.text
    if expression := _EXPRESSION().match(text):
        return not _LIKE_A_PASSWORD().search(expression[1]) and not _has_random_part(
            expression[1] if "(" in text else text
        )
    if re.fullmatch(r"(?:Get|Read|New|Invoke|ConvertTo)-[A-Za-z]+", text):  # PowerShell
        return True
    if re.fullmatch(r"[A-Z][A-Z0-9]*(?:_[A-Z][A-Z0-9]*)+", text):  # a constant
        return not _has_random_part(text.rpartition("_")[2])
    if not re.fullmatch(r"[&*!]?[A-Za-z_]+", text) or _has_random_part(text):
        return False
    words = words_in(text)
    if not value.name or is_variable(value.name):
        return False
    is_variable_in_code = len(words) > 1 and not text[0].isupper()
    is_type = words[-1:] in (["str"], ["string"], ["type"], ["field"], ["hash"]) or words == words_in(value.name)
    return is_variable_in_code or is_type or text[0] in "&*!" or len(text) < 4 or value.after.startswith(")")


def _is_name_of_something(text: str) -> bool:
    """A constant, a few letters, or the name of a stored secret such as `db-credentials`."""
    if len(text) < 6 and not re.search(r"\d", text):
        return True
    is_constant = re.fullmatch(r"[A-Z_]+", text)
    return bool(
        is_constant or re.fullmatch(r"[a-z-]+-(?:secrets?|credentials|creds|tls)", text)
    ) and not _has_random_part(text)


def _has_random_part(text: str) -> bool:
    parts = re.findall(r"[A-Za-z0-9]+", text)
    are_all_short_and_mixed = sum(_LIKE_A_PASSWORD().search(part) is not None for part in parts) >= 3  # as in a UUID
    return are_all_short_and_mixed or any(len(part) >= 8 and not _is_made_of_words(part) for part in parts)


def _is_made_of_words(part: str) -> bool:
    """Such as `getUserToken` or `base64url`. Random text breaks up into many short pieces, or cannot be said."""
    pieces = _PIECE().findall(part)
    words = [piece for piece in pieces if not piece.isdigit()]
    if len(pieces) - len(words) > 1 or any(len(word) > 6 and _UNPRONOUNCEABLE().search(word) for word in words):
        return False
    odd = [word for word in words if (len(word) <= 2 or not _VOWEL().search(word)) and word not in _SHORT_WORDS]
    return len(odd) <= 1 or sum(map(len, odd)) * 4 <= len(part)
