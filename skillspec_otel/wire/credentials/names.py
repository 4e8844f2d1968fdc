"""What the name of a variable, option, header or field says about its value."""

import re
from functools import lru_cache
from typing import Literal

Kind = Literal["password", "token", "possible"]
"""People choose a password, so it may be any word. A token is a credential that is most often made by a machine. Other
names, such as MAPS_KEY, leave it to the look of the value."""

NAME = r"[\w.-]*(?i:pass|pw|secret|token|key|auth|cred|pat|pepper|mnemonic|honeycomb-team)[\w.-]*"
"""Every name that may have a kind, and many that have none."""

# Without these, a ledger that only counts tokens, or says "pass", is passed over in one quick look.
_GIVEN_A_VALUE = r"""[\w.-]*(?:\W{0,3}\s*[:=]\s*(?:[^\s\dtf]|[^\s,}]{8})|[\s(>]|["'`\]*)]+[ \t(|])"""
_BEFORE_ITS_VALUE = r"""[^"]*"\s*,\s*"(?:value"|[a-z_]*[^a-z_"][^"]*"\s*[,\]])"""
HINT = (
    r"(?i:passw|passphrase|passcode|secret|cred|key|pepper|mnemonic|honeycomb-team|pw|_pat(?:\b|_)"
    r"""|[^"]pass(?:[^e]|$)|^pass|pass[\w.-]*\W*[:=]|(?:[\[,(]\s*|[Nn]ame\W+)"pass|token(?:[^a-z_]|$)"""
    rf"|(?:token|pass)(?:{_GIVEN_A_VALUE}|{_BEFORE_ITS_VALUE}))|(?i:auth)(?:[^a-z]|$)|(?i:token)[A-Z]|TOKEN|PASS"
)
"""Text without this has no name with a kind. It must not match `"total_tokens":5` or `"status":"pass"`, for speed."""

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PASSWORD_ENDINGS = ("password", "passwords", "passwd", "passphrase", "passcode", "pwd", "mnemonic")
_PASSWORDS = word_set("pw sshpass storepass keypass srcstorepass deststorepass requirepass masterauth dbpass")
_TOKEN_ENDINGS = ("token", "secret", "secrets", "apikey", "apikeys", "accesskey", "secretkey", "privatekey", "authkey")
_TOKENS = word_set("credential credentials creds")
_KEYS_THAT_ARE_SECRET = word_set(
    "api access secret private signing encryption master account subscription auth license licence client app "
    "application shared admin service deploy consumer hmac jwt aes write ingest functions"
)
_KEYS_THAT_ARE_NOT = word_set(
    "cache primary foreign sort partition idempotency public pub publishable object s3 row hash lookup run dedup "
    "dedupe routing group issue project map index unique record item message resource host site translation storage "
    "file config lock shard parent entry trace span task job artifact evidence bucket hot"
)
_TOKENS_THAT_ARE_NOT = word_set(
    "page next continuation pagination cursor sync resume cancel cancellation idempotency eos bos pad unk sep cls "
    "mask stop start end special first last prev previous per design unexpected existing"
)
_OWNERS_OF_A_PASS = word_set(
    "db database sql mysql pg postgres redis mongo smtp mail ftp ssh user admin root auth login key"
)
_SAME_VALUE_AFTER = word_set(
    "prod production dev development staging stage test live local old new base value string data raw plain text hex "
    "b backup primary secondary confirm confirmation"
)
_ABOUT_IT_AFTER = word_set(
    "file files path dir url uri endpoint name names id ids ref arn type kind count length len size limit max min "
    "budget usage savings cost ttl timeout expiry expires expiration at hash digest fingerprint sha policy prefix "
    "suffix field header label hint prompt format version provider source store method mode stdin env var enabled "
    "required rate scope helper algorithm py js ts tsx rs go rb java yaml yml json toml txt md html sh"
)


def words_in(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def is_variable(name: str) -> bool:
    """Whether it is written as the environment's variables are."""
    return name.isupper() and "-" not in name


def is_about_a_value(name: str) -> bool:
    """Whether a field with this name describes something, as `type` or `name` does, and does not hold it."""
    return name.lower() in _ABOUT_IT_AFTER or name.lower() in ("description", "title", "namespace", "user", "username")


@lru_cache(maxsize=4096)
def kind_of(name: str) -> Kind | None:
    words = words_in(name)
    while len(words) > 1 and words[-1] in _SAME_VALUE_AFTER:
        words.pop()
    if not words or words[-1] in _ABOUT_IT_AFTER:
        return None
    if kind := _kind_of_last(words, name):
        return kind
    # As in DB_PASSWORD_REPLICA, but also in password_strength.
    has_one_earlier = any(_kind_of_last(words[:end], name) in ("password", "token") for end in range(1, len(words)))
    return "possible" if has_one_earlier else None


def _kind_of_last(words: list[str], name: str) -> Kind | None:
    last, before = words[-1], words[-2] if len(words) > 1 else ""
    if last.endswith(_PASSWORD_ENDINGS) or last in _PASSWORDS:
        return "password"
    if last == "pass":
        return "password" if before in _OWNERS_OF_A_PASS or is_variable(name) else "possible"
    if last.endswith(_TOKEN_ENDINGS) or last in _TOKENS or (before, last) == ("honeycomb", "team"):
        return None if before in _TOKENS_THAT_ARE_NOT else "token"
    if last in ("key", "keys"):
        if before in _KEYS_THAT_ARE_SECRET:
            return "token"
        return "possible" if (before or is_variable(name)) and before not in _KEYS_THAT_ARE_NOT else None
    if last == "tokens" and before in ("access", "api", "auth", "refresh", "bearer"):
        return "token"
    if name.endswith(("_PAT", "_AUTH")) or name == "_auth":
        return "token"
    return "possible" if last in ("auth", "pepper") or name.endswith("_pat") else None
