"""Which text is taken for a credential, and which is not."""

import json
import random
import re
import shlex

import pytest

from skillspec_otel import InputError, export_runs
from skillspec_otel.wire.credentials import finding
from skillspec_otel.wire.credentials.fields import FIELD_RULE
from skillspec_otel.wire.credentials.rules import RULES
from skillspec_otel.wire.masking import Masker
from skillspec_otel.wire.policy import Policy
from tests import masking_samples as samples
from tests.support.command import cli
from tests.support.peers import ROOT, shared
from tests.support.runs import compact, make_run

S = "Zq7Xv9Kp2Lm4Rt8W"
TABLE = (ROOT / "docs/masking.md").read_text().partition("## The rules")[2]
EXAMPLES = dict(re.findall(r"^\| `([a-z-]+)` \|.* \| `(.*SECRET.*)` \|$", TABLE, re.MULTILINE))
OUR_SAMPLES = sorted((ROOT / "tests/fixtures/masking").iterdir())


def masked_row(row, **policy):
    masker = Masker(Policy(**policy))
    return json.loads(masker.records("ledger", [compact(row).encode()])[0]), masker.marks


def masked(text, **policy):
    return masked_row({"command": text}, **policy)[0]["command"]


def test_the_docs_list_every_rule():
    assert EXAMPLES.keys() == {rule.name for rule in RULES} | {FIELD_RULE}


@pytest.mark.parametrize("rule", EXAMPLES)
def test_the_example_of_each_rule_is_masked_by_it(rule):
    secret = S.upper() if rule == "aws-key" else S
    example = EXAMPLES[rule].replace("SECRET", secret).replace("\\|", "|").replace("\\n", "\n")
    row, marks = masked_row(json.loads(example) if rule == FIELD_RULE else {"command": example})
    assert secret not in compact(row)
    assert marks.rules == {rule}


@pytest.mark.parametrize("folder", ["shared", *OUR_SAMPLES], ids=lambda folder: getattr(folder, "name", folder))
def test_a_sample_is_masked_as_well_as_we_say(folder):
    folder = shared("masking") if folder == "shared" else folder
    assert samples.share_of_secrets_masked(folder) >= 0.95
    assert len(samples.harmless_but_masked(folder)) <= 0.05 * len(samples.harmless_tasks(folder))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"password: |\n  {S}\n  second line\nuser: app", "password: |\n  [MASKED]\n  [MASKED]\nuser: app"),
        (f'password: str = "{S}"', 'password: str = "[MASKED]"'),
        (f"db:\n  password: correct {S} staple # old\n  user: app", "db:\n  password: [MASKED] # old\n  user: app"),
        ("password: correct horse battery staple", "password: [MASKED]"),
        ("DB_PASSWORD=correct horse battery", "DB_PASSWORD=[MASKED]"),
        ("export PASS='correct horse' && ls", "export PASS='[MASKED]' && ls"),
        ("Server=db;Password=correct horse;Database=shop", "Server=db;Password=[MASKED];Database=shop"),
        (f"PGPASSWORD={S} psql -h db", "PGPASSWORD=[MASKED] psql -h db"),
        (f"the password is {S}. Then deploy", "the password is [MASKED]. Then deploy"),
        (f"connect(token={S}, retries=3)", "connect(token=[MASKED], retries=3)"),
        (f"https://h/?next=%2Fa%3Ftoken%3D{S}", "https://h/?next=%2Fa%3Ftoken%3D[MASKED]"),
        (f"http://h:80/r?to=redis://app:{S}@cache", "http://h:80/r?to=redis://app:[MASKED]@cache"),
        (f'API_KEYS = ["{S}", "{S[::-1]}"]', 'API_KEYS = ["[MASKED]", "[MASKED]"]'),
        (f'password = ("{S}"\n "hunter2")', 'password = ("[MASKED]"\n "[MASKED]")'),
        ('curl -u "bob:correct horse" https://h', 'curl -u "bob:[MASKED]" https://h'),
        ("PASSWORD=correct\\ h0rse make", "PASSWORD=[MASKED] make"),
        (f"TOKEN={S}\\\n{S} make", "TOKEN=[MASKED] make"),
        ("PASSWORD='it'\\''s m1ne' make", "PASSWORD='[MASKED]' make"),
        ("PASSWORD=" + shlex.quote("it's m1ne"), "PASSWORD='[MASKED]'"),
        ("ALTER USER a IDENTIFIED BY 'it''s m1ne';", "ALTER USER a IDENTIFIED BY '[MASKED]';"),
        ("db.password=Zq7x Wv9k", "db.password=[MASKED]"),
        ("echo 'Zq7x|Wv9k' | sudo -S ls", "echo '[MASKED]' | sudo -S ls"),
        ('Cookie: sid="Zq7x Wv9k"', 'Cookie: sid="[MASKED]"'),
        (f"<password>{S}\n{S}</password>", "<password>[MASKED]</password>"),
        (f"token=f({'x' * 900}&password={S})", f"token=f({'x' * 900}&password=[MASKED])"),
    ],
)
def test_all_of_a_secret_is_masked_and_nothing_else(text, expected):
    assert masked(text) == expected
    assert masked(expected) == expected


@pytest.mark.parametrize(
    "identifier",
    [
        "9fceb02d0ae598e95dc970b74767f19372d61af8",
        "123e4567-e89b-12d3-a456-426614174000",
        "run-1798873071905-21623",
        "out/658cda14.txt",
        "/var/run/secrets/kubernetes.io/token",
    ],
)
def test_hashes_ids_paths_and_references_are_no_secrets(identifier):
    forms = ["git checkout {}", "cache_key={}", "the token {} broke it", "--token-file {}", "auth fails since {}"]
    row = {
        "messages": [form.format(identifier) for form in forms],
        "evidence": {"kind": "secret_scan", "ref": identifier},
        **dict.fromkeys(["key", "idempotency_key", "secret_id", "commit", "run_id"], identifier),
    }
    assert masked_row(row)[0] == row


def test_counts_schemas_and_results_are_no_secrets():
    row = {
        "usage": {"total_tokens": 1234567, "token": 17, "pass": 12345, "fail": 0},
        "properties": {"password": {"type": "string", "description": "What the user typed", "minLength": 8}},
        "required": ["password", "username", "token", "expiry"],
        "pwd": "/home/app/src",
        "token": "$GITHUB_TOKEN",
    }
    assert masked_row(row)[0] == row


NAME_WORDS = ["pass", "PASS", "Token", "token", "auth", "Auth", "key", "pw", "pat"]
PIECES = {piece for example in EXAMPLES.values() for piece in re.findall(r"\w+|\W", example.replace("SECRET", S))}
WORDS = sorted({*PIECES, *NAME_WORDS, "_", "\t", "\n", "%3D", "swordfish", "123456"})


def test_the_quick_look_passes_over_nothing_that_a_rule_would_find():
    rng = random.Random(1)
    for _ in range(3000):
        text, secret = "".join(rng.choices(WORDS, k=rng.randrange(6))), rng.choice([S, "swordfish", "123456"])
        text += rng.choice(["", *NAME_WORDS]) + "".join(rng.choices(WORDS, k=rng.randrange(2)))
        command = (text + rng.choice([" ", "=", ": ", '="', "(", ">", "\n"]) + secret).encode()
        if any(found for rule in RULES for found in finding._found_by(rule, command)):
            assert finding.find_credentials(command), command
            assert finding.may_hold_credential(json.dumps([command.decode()]).encode()), command
        for row in {text: secret}, {"a": [text, secret]}, {"name": text, "value": secret}, {text: {"a": secret}}:
            record = compact(row).encode()
            assert Masker(Policy()).records("ledger", [record]) == [Masker(Policy())._record("ledger", record)], record


@pytest.mark.parametrize("keep", [S, r"TEST_TOKEN=\S+", r"Zq7\w+"])
def test_keep_spares_what_it_covers_and_no_other(keep):
    row = {"command": f"TEST_TOKEN={S} DB_PASS=hunter2", "env": {"TEST_TOKEN": S, "DB_PASS": "hunter2"}}
    sent, _ = masked_row(row | {"pairs": [{"name": "TEST_TOKEN", "value": S}]}, keep=(keep,))
    assert (compact(sent).count(S), "hunter2" in compact(sent)) == (3, False)


@pytest.mark.parametrize(
    "policy", [{"keep": (S[:8],)}, {"keep": (S,), "patterns": (S,)}, {"keep": (S,), "content": "none"}]
)
def test_keep_spares_no_value_that_it_covers_in_part_and_nothing_that_the_user_masks(policy):
    assert S[8:] not in masked(f"TEST_TOKEN={S}", **policy)


def test_a_masked_run_says_which_rule_fired(tmp_path):
    run = make_run(tmp_path, rows=[{"command": f"mysql -p{S} acme"}])
    said = cli("export", run, "--to", tmp_path / "spans", "--mask=acme").stderr
    (back,) = cli("import", tmp_path / "spans", "--out", tmp_path / "out", "--json").json["runs"]
    assert "masked: ledger.command (by rule: --mask, command)" in said
    assert back["masked_by"] == ["--mask", "command"]
    assert "(by rule: --mask, command)" in cli("show", tmp_path / "out").stdout
    assert cli("export", run, "--to", tmp_path / "spans", "--keep", S, "--json").statuses == ["complete"]


def test_a_bad_keep_pattern_is_named_and_not_quoted(tmp_path):
    with pytest.raises(InputError, match=r"^keep pattern 1: missing \)\. Use RE2"):
        export_runs(make_run(tmp_path), to=tmp_path / "spans", keep=f"({S}")
