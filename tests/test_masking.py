"""What leaves the machine."""

import hashlib
import json
import shutil

import pytest

from skillspec_otel import export_runs, import_runs
from skillspec_otel.wire.masking import Masker
from skillspec_otel.wire.policy import Policy
from skillspec_otel.wire.replayable import PHRASES_OF_THE_ALIGNER
from tests.support.command import cli
from tests.support.peers import shared
from tests.support.runs import aligner_status, append_rows, compact, make_run
from tests.support.spans import attributes, exported, imported

# Put together here, so that no scanner takes this file for a leak.
S = "Zq7" + "xW9k" * 9
PLANTED = [
    *(prefix + S for prefix in ("sk-", "sk-ant-api03-", "sk-proj-", "sk_live_", "rk_test_", "ghp_", "github_pat_")),
    *(prefix + S for prefix in ("glpat-", "xoxb-", "AIza", "hf_", "npm_", "gsk_", "ya29.", "pypi-Ag", "Bearer ")),
    f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{S}",
    f"-----BEGIN RSA PRIVATE KEY-----\n{S}\n-----END RSA PRIVATE KEY-----",
    f"-----BEGIN OPENSSH PRIVATE KEY-----\n{S}",
    f"postgres://admin:{S}@db/app",
    f"redis://:p@{S}@cache",
    f"https://h/?page=2&access_token={S}&x=1",
    f"curl -s -u me:{S} https://h",
    f"Authorization: Basic {S}",
    f"-H 'authorization: {S}'",
    f"Cookie: session={S}",
    *(form.format(name, S) for name in ("password", "DB_PASSWORD", "clientSecret", "token", "api_key") for form in (
        "{}={}", "export {}='a {}'", '{} = "a\\" {}"', "{}: {}", "--{} {}", "--{}={}", '{{"{}":"{}"}}',
    )),
]  # fmt: skip
INNOCENT = [
    "fix the auth flow and rotate the token",
    "the password reset page shows the secret santa list",
    "the secret: keep it simple",
    "use token::Kind; if token == expected",
    "export API_KEY=$API_KEY --token ${TOKEN} password=<password>",
    "max_tokens=100 total_tokens: 5 --password-stdin --token --verbose",
    "task-1234567890123456789012345 and sk-learn-is-a-python-library",
    "https://example.com:8080/a@b git@github.com:org/repo.git",
    "authorization: pending; the bearer of bad news",
    "sha256:" + "ab" * 32,
]


def escaped(text):
    return '"' + "".join(f"\\u{ord(character):04x}" for character in text) + '"'


@pytest.mark.parametrize("secret", PLANTED)
def test_a_planted_credential_leaves_in_no_field(tmp_path, monkeypatch, secret):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", f"db.password={S},note=sk-{S}")
    task = f"deploy with\n{secret}"
    task_hash = hashlib.sha256(task.encode()).hexdigest()
    fields = ["event", "phase", "id", "command", "message", "workspace", "ts", "unknown"]
    rows = [{field: secret} for field in fields] + [
        {"evidence": {"ref": secret}},
        {"a": [{"b": [secret]}]},
        {secret: 1},
    ]
    rows += [{"nested": json.dumps({"again": json.dumps([f"line\n{secret}"])})}, {"long": f"{'x' * 2040} {secret}"}]
    run = make_run(tmp_path, task=task, rows=[*rows, {"hash": task_hash}])
    with open(run / "execution.jsonl", "a") as ledger:
        ledger.write(f'{{"a": {escaped(secret)}, "a": 1}}\n{{"b":{json.dumps(escaped(secret))}}}\n')
        ledger.write(json.dumps({"slashes": secret}).replace("/", "\\/") + "\n")
    item = {"trace_id": "run-1", "item_id": secret, "parent_id": secret, "kind": secret, "subject": {"id": secret}}
    (run / "rsi.jsonl").write_text(f"{compact({'trace_id': 'run-1', 'task_id': secret})}\n{compact(item)}\n")
    (run / "rsi.late.jsonl").write_text(compact(item) + "\n")

    export_runs(run, to=tmp_path / "spans")
    (back,) = import_runs(tmp_path / "spans", out=tmp_path / "out").runs
    assert back.status == "masked"
    sent = (tmp_path / "spans").read_text() + "".join(path.read_text() for path in (tmp_path / "out").rglob("*.json*"))
    for leak in S[3:15], escaped(S[3:9])[1:-1], json.dumps(escaped(S[3:9]))[3:-3], task_hash:
        assert leak not in sent


def test_json_pairs_keep_their_keys_and_types():
    row = b'{ "password" : 1234, "token": 7, "x_secret": {"a": ["b", true]}, "argv": ["--token", "t", "u"], "n": 1.50 }'
    expected = row.replace(b"1234", b"0").replace(b'"b"', b'"[MASKED]"').replace(b'"t"', b'"[MASKED]"')
    assert Masker(Policy()).records("ledger", [row, expected]) == [expected, expected]
    headers = {
        "headers": {"Authorization": "Basic dTpw"},
        "env": [{"name": "DB_PASSWORD", "value": "pw"}],
        "AKIA" + "A" * 16: 1,
    }
    masked = json.loads(Masker(Policy()).records("ledger", [compact(headers).encode()])[0])
    assert masked == {
        "headers": {"Authorization": "[MASKED]"},
        "env": [{"name": "DB_PASSWORD", "value": "[MASKED]"}],
        "[MASKED]": 1,
    }


@pytest.mark.parametrize("text", INNOCENT)
def test_words_alone_are_not_credentials(text):
    assert Masker(Policy()).text(text) == text


def test_no_error_or_report_quotes_a_credential(tmp_path):
    run = make_run(tmp_path, f"run-sk-{S}", folder="run", task=f"sk-{S}")
    result = cli("export", run, "--to", tmp_path / "spans", "--json")
    shown = cli("show", run)
    (run / "execution.jsonl").write_text(f'{{"password": "{S}" oops}}\n')
    failed = cli("export", run, "--to", tmp_path / "spans", "--json", code=2)
    bad_mask = cli("export", run, "--mask", f"({S}", code=2)
    assert not any(S in done.stdout + done.stderr for done in (result, shown, failed, bad_mask))


def test_content_none_keeps_only_structure(tmp_path):
    rows = [{"event": "process_started", "command": "git push private", "message": "private", "stdout": "private"}]
    run = make_run(tmp_path, task="private", rows=[*rows, {"command": ["ls", "private"]}, {"command": "A=private ls"}])
    item = {"trace_id": "run-1", "item_id": "1", "kind": "tool.call", "data": {"q": "private", "pin": 8642097531}}
    (run / "rsi.jsonl").write_text(compact(item))
    spans = exported(run, content="none")
    assert not any(
        leak in json.dumps(spans) for leak in ("private", "8642097531", hashlib.sha256(b"private").hexdigest())
    )
    (back,) = imported(spans, tmp_path / "out").runs
    assert back.status == "masked"
    assert '"command":"git [MASKED]"' in (tmp_path / "out/run-1/execution.partial.jsonl").read_text()


@pytest.mark.parametrize(
    ("options", "aligned"),
    [
        ({"mask": r"out/\S+|ws-main|status --short"}, 56),
        ({"mask": "native_search$|rote_exec|^mcp"}, 7),
        ({"mask": "e"}, 0),
        ({"content": "none"}, 0),
    ],
)
def test_masking_never_turns_one_verdict_into_another(tmp_path, corpus_specs, options, aligned):
    export_runs(shared("corpus/runs"), to=tmp_path / "spans", **options)
    verdicts, statuses = json.loads(shared("corpus/verdicts.json").read_text()), []
    for run in import_runs(tmp_path / "spans", out=tmp_path / "out").runs:
        known = verdicts[run.run_id]
        statuses.append(aligner_status(corpus_specs / known["spec"] / "skill.spec.yml", run.path))
        assert statuses[-1] == ("error" if run.withheld else known["status"])
    assert len(statuses) == 56
    assert 56 - statuses.count("error") == aligned


def test_a_second_trip_launders_nothing(tmp_path):
    run = make_run(tmp_path)
    append_rows(run, {"event": "process_started", "command": f"login --token {S}"})
    (first,) = imported(exported(run), tmp_path / "first").runs
    (second,) = imported(exported(tmp_path / "first" / "run-1"), tmp_path / "second").runs
    assert (second.status, second.masked, second.key) == ("masked", ["ledger.command"], first.key)
    assert (tmp_path / "second/run-1/events").is_dir()


@pytest.mark.parametrize(
    ("ledgers", "status"),
    [
        (["traces/run-1/execution.jsonl"], "complete"),
        (["C:\\work\\traces\\run-1\\execution.jsonl"], "complete"),
        ([], "complete"),
        (["traces/run-1/execution.jsonl", "/tmp/more.jsonl"], "masked"),
        (["other/execution.jsonl"], "masked"),
    ],
)
def test_a_ledger_that_does_not_travel_is_evidence_withheld(tmp_path, ledgers, status):
    run = make_run(tmp_path)
    earlier = exported(run)
    imported(earlier, tmp_path / "out")
    (run / "alignment.json").write_text(json.dumps({"decision_trace": "traces/run-1", "execution_traces": ledgers}))
    (back,) = imported(exported(run), tmp_path / "out").runs
    assert (back.status, (tmp_path / "out/run-1/events").exists()) == (status, status == "complete")
    shutil.rmtree(tmp_path / "out")
    assert imported(exported(run) + earlier, tmp_path / "out").runs[0].status == status


@pytest.mark.parametrize(
    ("task", "options", "is_replayable"),
    [
        ("deploy with token=hunter2hunter2", {}, True),
        ("deploy it in the background with token=hunter2hunter2", {}, True),
        ("nothing is masked here", {}, False),
        ("deploy with token=hunter2hunter2", {"content": "none"}, False),
        ("review the secret plan", {"mask": "secret plan"}, False),
        *((f"run it {phrase.upper()}", {"mask": "BACKGROUND"}, False) for phrase in PHRASES_OF_THE_ALIGNER),
    ],
)
def test_a_seal_names_its_policy_and_says_whether_a_masked_task_is_replayable(tmp_path, task, options, is_replayable):
    seal = attributes(exported(make_run(tmp_path, task=task), **options)[-1])
    assert (seal.get("skillspec.seal.task") == "replayable") == is_replayable
    content, patterns = options.get("content", "full"), int("mask" in options)
    assert seal["skillspec.seal.policy"].startswith(f"rules-2 content-{content} patterns-{patterns}")
