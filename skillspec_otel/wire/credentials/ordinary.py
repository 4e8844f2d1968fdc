"""Words that follow `password:` or `--token` in sentences and code, and that nobody should be taken to have chosen."""

from skillspec_otel.model.lazy import lazy_pattern
from skillspec_otel.wire.credentials.names import word_set

SENTENCE_WORDS = word_set(
    "a about add after all allow also an and any are as at be because been before both but by can cannot could did do"
    " does each either every for from get had has have how if in instead into is it its just make may must my need "
    "needs never new no nor not of off on once only or our out over per please remove same see set should so some "
    "still such than that the their them then there these they this those to too under unless until up use uses using"
    " via was we were what when where whether which while who why will with without would yes you your"
)
MESSAGE_WORDS = word_set(
    "must should enter required invalid please cannot incorrect wrong missing your forgot expired failed"
)
"""Quoted text with one of these is a label or an error message."""

_OTHER_WORDS = word_set(
    "str string text bytes char varchar int integer number float bool boolean object array list dict map unknown void"
    " await async lambda function yield return self value values input data body config settings options args env "
    "flag flags option argument arguments parameter parameters param switch field fields header headers variable "
    "prompt support usage help docs example examples default optional mandatory empty blank unset absent present "
    "valid bad ok error errors failure fails works work read write include omit inherit auto manual basic bearer "
    "oauth jwt plain reset change update rotate refresh check policy length strength login form page link email "
    "button manager hash name id user username file path stdin current next old wrong weak strong short long broken "
    "todo tbd unchanged credentials auth bcrypt scrypt mismatch timeout unauthorized forbidden visible hidden leak "
    "leaks correct right secure insecure safe unsafe plaintext cleartext public private known lost gone stale fine "
    "good there sent shown kept"
)
_ENDING_OF_A_WORD = lazy_pattern(r"[a-z]{3,}(?:ed|ing|ly|tion|sion|ment|able|ible|ity)")
_TECHNICAL = lazy_pattern(
    r"(?:sha|md|aes|rsa|[hre]s|argon|pbkdf|base|utf|oauth|pkcs|ed|x|[uif]|u?int|float|ipv|http|tls|ec|s|k|v|python|gpt)"
    r"-?\d+(?:id|url|s)?(?:[-.][a-z]+\d*)*|#[0-9a-f]{6}|0x[0-9a-f]{1,8}|\d+[uif](?:8|16|32|64)|latin-?1"
    r"|\d+-?(?:bits?|bytes?|chars?|characters?|digits?|days?|hours?|min|[smhdk]|fa)"
)


def is_ordinary_word(text: str) -> bool:
    word = text.lower()
    if text not in (word, text.capitalize(), text.upper()):
        return False
    return (
        word in SENTENCE_WORDS
        or word in MESSAGE_WORDS
        or word in _OTHER_WORDS
        or (len(word) < 15 and bool(_ENDING_OF_A_WORD().fullmatch(word)))
        or (len(word) < 20 and bool(_TECHNICAL().fullmatch(word)))
    )
