"""No output of a command, and no log line, holds what `export` would have masked."""

import base64
import hashlib
import json
from dataclasses import dataclass

import pytest

from skillspec_otel import Recorder
from tests.support.command import cli
from tests.support.gating import END
from tests.support.hosts import Host, lines
from tests.support.peers import ROOT
from tests.support.runs import append_rows, compact, decide, make_run

S = "Zq7Xv9Kp2Lm4Rt8W"
KEY = f"ghp_{S}{S}"
REPORTS = ["--html=a.html", "--junit=a.xml", "--markdown=a.md"]


def all_output(folder, *arguments):
    done = [cli(*arguments, *form, code=None, cwd=folder) for form in ([], ["--json"])]
    files = [path.read_text() for path in folder.glob("a.*")]
    return "".join([*(each.stdout + each.stderr for each in done), *files])


@pytest.fixture
def quoting_spec(project):
    """With this forbid, the aligner quotes each command from its last slash to its first space."""
    spec = project.folder / "skill.spec.yml"
    spec.write_text(spec.read_text().replace("native_search_as_answer", "direct_shell_command_without_rote_exec"))
    return spec


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (f"REDIS_URL=redis://app:{S}@cache:6379 npm test", []),
        (f"AWS_SECRET_ACCESS_KEY=wJalr/K7MDENG/{S} aws s3 ls", []),
        (f"/opt/customers/{S} --help", ["--mask", r"customers/\w+"]),
    ],
)
def test_a_command_is_masked_before_the_aligner_cuts_it(project, quoting_spec, command, options):
    run = project.run({"event": "process_started", "command": command, "executor": "direct_shell"}, END)
    said = all_output(project.folder, "align", run, "--spec", quoting_spec, "--reports=kept", *REPORTS, *options)
    assert ("was broken by process_started" in said, "[MASKED]" in said, S in said) == (True, True, False)
    assert S in (project.folder / "kept" / run.name / "alignment.json").read_text()


def test_the_hash_of_a_masked_task_is_in_no_output(project):
    task = f"review it with DB_PASS={S}"
    append_rows(run := decide(project.spec, task, project.runs), END)
    boundary = ["--boundary", ROOT / "examples/model-upgrade/boundary.yaml"]
    said = all_output(project.folder, "rsi", "project", run, *boundary)
    first = next(run.glob("events/000001.*"))
    first.write_text(first.read_text().replace('"input_sha256": "sha256:', '"input_sha256": "sha256:0'))
    said += all_output(project.folder, "align", run, "--spec", project.spec, *REPORTS)
    assert "not that of the task" in said
    assert hashlib.sha256(task.encode()).hexdigest() not in said


@pytest.mark.parametrize("name", [KEY, f"../{'x' * 185} {KEY}", f"../https://app:{S}@{'x' * 300}"])
@pytest.mark.parametrize("command", ["export", "show", "import", "align", "rsi check", "evaluate"])
def test_no_path_id_or_argument_is_quoted_with_its_credential(project, command, name):
    make_run(project.runs, name, folder=f"run-{KEY}")
    (project.runs / f"{KEY}.txt").write_text("passed over")
    arguments = {
        "export": ["runs", f"no-{KEY}", "--to", f"{KEY}.jsonl"],
        "import": ["runs", f"no-{KEY}", "--out", KEY],
        "align": ["runs", f"no-{KEY}", "--spec", project.spec, *REPORTS],
        "evaluate": [name, "a/v1", KEY if name == KEY else "1", "--target=1", "--to=scores"],
    }.get(command, ["runs", f"no-{KEY}"])
    said = all_output(project.folder, *command.split(), *arguments)
    assert "rror" in said
    assert S[:8] not in said


def write_scored_items(path, component):
    with path.open("w") as file:
        for number in range(3):
            item = {"item_id": "1", "kind": "tool.call", "subject": {"id": component}, "harness_rsi.scope": "in"}
            score = {
                "item_id": "2",
                "kind": "evaluation",
                "harness_rsi.evaluation": {"name": f"{component}/v1", "value": 0, "target": 1},
            }
            file.writelines(compact({"trace_id": f"{number}-{component}"} | line) + "\n" for line in ({}, item, score))


@pytest.mark.parametrize("command", ["check", "project", "scores"])
@pytest.mark.parametrize(("component", "options"), [(KEY, []), (S, ["--mask", S])])
def test_the_rsi_commands_mask_and_get_does_not(tmp_path, command, component, options):
    write_scored_items(tmp_path / "items.jsonl", component)
    said = all_output(tmp_path, "rsi", command, "items.jsonl", *options)
    assert ("[MASKED]" in said, S in said) == (True, False)
    assert S in cli("rsi", "get", f"0-{component}/1", tmp_path / "items.jsonl").stdout


@pytest.mark.parametrize("command", [["show"], ["align", "--spec=skill.spec.yml", *REPORTS], ["rsi", "project"]])
def test_what_a_recorder_masked_is_masked_in_what_is_shown_of_its_trace_dir(project, command):
    with Host(project.folder).recorder(trace_dir=project.runs, mask="initech").run("for-initech") as run:
        run.decide(project.spec, "review initech")
        run.record("forbid_violated", id="initech")
        run.observe("tool.call", "initech")
    said = all_output(project.folder, *command, "runs")
    assert ("[MASKED]" in said.replace("\\", ""), "initech" in said) == (True, False)


def test_a_recorders_log_line_is_masked_by_its_patterns(tmp_path, caplog):
    with Recorder(tracer_provider=Host(tmp_path).provider, mask="globotech").run(f"globotech-{KEY}") as run:
        run.evaluate("", 1, target=1)
    assert "run [MASKED]-[MASKED]:" in caplog.text


@pytest.mark.parametrize("broken_line", ["", "{\n"])
def test_export_prints_no_path_that_a_recorders_pattern_matches(tmp_path, broken_line):
    recorder = Recorder(tracer_provider=Host(tmp_path).provider, trace_dir=tmp_path / "runs", mask="globotech")
    with recorder.run("for-globotech") as run:
        run.observe("tool.call", "shell")
    with (tmp_path / "runs/for-globotech/rsi.jsonl").open("a") as items:
        items.write(broken_line)
    said = all_output(tmp_path, "export", "runs", "--to", "spans")
    assert "for-[MASKED]" in said
    assert "globotech" not in said


@dataclass
class Result:
    stdout: bytes


@pytest.mark.parametrize(
    "holding", [bytes, bytearray, Result, lambda text: {None: [text]}, lambda text: b"\xff" + text]
)
def test_a_recorder_masks_bytes_as_the_text_that_they_are(tmp_path, holding):
    host, secret = Host(tmp_path), f" DB_PASS={S}".encode()
    with host.recorder().run("bytes") as run:
        run.observe("tool.call", "shell", data=holding(secret))
    (back,) = host.back()
    assert "DB_PASS=[MASKED]" in json.dumps(lines(back)[1]["data"])
    assert not any(leak in host.saved().read_bytes() for leak in (S.encode(), base64.b64encode(secret)))


def test_the_name_of_a_resource_attribute_is_masked(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", f"{KEY}=1,db.password=swordfish")
    said = cli("export", make_run(tmp_path), "--to=-").stdout + cli("doctor").stdout
    assert "db.password" in said
    assert S not in said
    assert "swordfish" not in said
