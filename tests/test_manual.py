"""Every command and program in the manual works as it is written, and prints what the manual shows."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from skillspec_otel import Recorder, align_runs, export_runs, import_runs
from tests.support.command import cli
from tests.support.gating import HARMLESS, edit
from tests.support.manual import PAGES, Reader, assert_shows, blocks
from tests.support.peers import ROOT, peer
from tests.support.runs import aligner_status, contents, make_run
from tests.support.servers import Phoenix
from tests.support.spans import imported

SPEC = ROOT / "skillspec_otel/demo/skill.spec.yml"
SHIPPING = ROOT / "examples/shipping"
WALK_THROUGHS = [page for page in PAGES if "guide-" in page]

RUN_ELSEWHERE = {
    "pipx install": "test_a_wheel_holds_all_that_the_package_reads",
    "skillspec-otel init": "test_the_readme",
    "python examples/model-upgrade": "test_the_rsi_page",
    "_SKILLSPEC_OTEL_COMPLETE": "test_shell_completion",
    "python -m venv": "`make peers`, with the versions that test_the_stores_are_those_that_we_test checks",
    "localhost:6006": "test_agent_stores.py",
    "localhost:5000": "test_agent_stores.py",
    "clickhouse-client": "test_formats.py, which gives its query to the engine",
}
REFERENCE_COMMANDS = [
    pytest.param(block, id=f"{Path(page).stem}-{number}")
    for page in PAGES
    if page not in WALK_THROUGHS
    for number, block in enumerate(blocks(page, "sh"))
    if not any(words in block for words in RUN_ELSEWHERE)
]


def as_command(program):
    return shlex.join(["python", "-c", program])


@pytest.fixture
def reader(own_home, tmp_path, jaeger):
    """In an empty folder, with Jaeger at its usual addresses."""
    reader = Reader(
        own_home, tmp_path, {"http://localhost:4318": jaeger.endpoint, "http://localhost:16686": jaeger.url}
    )
    reader.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = jaeger.endpoint
    return reader


@pytest.fixture
def reader_with_runs(reader, tmp_path, jaeger):
    """In the sample project, whose one honest run is on disk, in Jaeger and in spans.jsonl."""
    peer("skillspec")
    shutil.copytree(ROOT / "examples/review-project", tmp_path, dirs_exist_ok=True)
    reader.type("git init --quiet && git add . && git commit --quiet -m first && python agent.py 'review this'")
    (run,) = (tmp_path / ".skillspec/traces").glob("run-*")
    export_runs(run, to=tmp_path / "spans.jsonl")
    export_runs(run, endpoint=jaeger.endpoint)
    assert import_runs(from_url=jaeger.url, run=run.name, wait=60, out=reader.home / "arrived").ok
    reader.environ |= {"RUN_ID": run.name}
    return reader


@pytest.fixture
def reader_with_phoenix(own_home, tmp_path, running):
    """In a clone of this repository."""
    peer("skillspec")
    return Reader(own_home, ROOT, {"http://localhost:6006": running(Phoenix(tmp_path)).url})


@pytest.mark.parametrize("page", WALK_THROUGHS)
def test_a_walk_through(reader_with_phoenix, page):
    assert reader_with_phoenix.follow(page) >= 2


def test_the_readme(reader_with_phoenix):
    reader = reader_with_phoenix
    init, align = blocks("README.md", "sh")[0].splitlines()
    reader.type("cp -r examples/review-project ~/project && cd ~/project")
    reader.type(init)
    reader.type(
        "python agent.py 'review the upload change' && python agent.py 'review the retry change' --search hidden"
    )
    assert_shows(blocks("README.md", "text")[0] + "...", reader.type(align))


@pytest.mark.parametrize("commands", REFERENCE_COMMANDS)
def test_the_commands_of_the_reference(reader_with_runs, commands):
    for line in commands.splitlines():
        reader_with_runs.type(f"timeout --preserve-status 5 {line}" if "--follow" in line else line)


def test_the_questions_of_the_stats_page(reader_with_runs):
    commands = re.findall("`(skillspec-otel stats .*?)`", (ROOT / "docs/stats.md").read_text())
    assert len(commands) == 6
    for command in commands:
        grouped_by = command.split()[-1]
        assert grouped_by in reader_with_runs.type(command).lower()


def test_the_rows_that_prove_a_forbid_of_your_own(project, reader):
    edit(project.spec, "[native_search_as_answer]", "[no_deploys]")
    page = (ROOT / "docs/align.md").read_text()
    by_agent, unproven = (project.run(HARMLESS) for _ in range(2))
    reader.type(re.search("`(skillspec progress record .*?)`", page)[1].replace("RUN", str(by_agent)))
    with Recorder(trace_dir=project.runs, send="never", strict=True).run() as run:
        run.record("route_fulfilled", id=run.decide(project.spec, "review this").route)
        exec(re.search(r"`(run.record\(.*?)`", page)[1])
    lacking = {
        run.run_id: [proof.id for proof in run.missing_proof]
        for run in align_runs(project.runs, spec=project.spec).runs
    }
    assert ["no_deploys" in lacking[name] for name in (unproven.name, by_agent.name, run.id)] == [True, False, False]


def test_the_stores_are_those_that_we_test():
    installs = [block for block in blocks("docs/backends.md", "sh") if "pip install" in block]
    for block, store in zip(installs, ["phoenix", "mlflow"], strict=True):
        tested = re.findall(
            r"^\S+", (ROOT / f"tests/peers/{store}.txt").read_text().replace("[auth]", ""), re.MULTILINE
        )
        assert shlex.split(re.search("pip install (.*)", block)[1]) == tested


def test_the_python_page(reader_with_runs):
    run_id = reader_with_runs.environ["RUN_ID"]
    (program,) = blocks("docs/python.md", "python")
    assert reader_with_runs.type(as_command(program)) == f"{run_id} complete []\n{run_id} passed []\nTrue\n"
    assert contents(reader_with_runs.folder / "runs" / run_id)


def test_the_demo_with_and_without_the_aligner(monkeypatch):
    peer("skillspec")
    assert "imported: fail" in cli("demo").stdout
    monkeypatch.setenv("SKILLSPEC_BIN", "/nowhere")
    assert "Skipped: skillspec was not found" in cli("demo").stdout


def test_a_wheel_holds_all_that_the_package_reads(tmp_path):
    from hatchling.builders.wheel import WheelBuilder

    shutil.unpack_archive(
        next(WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])), tmp_path, "zip"
    )
    for file in (ROOT / "skillspec_otel").rglob("*.*"):
        assert file.suffix == ".pyc" or (tmp_path / file.relative_to(ROOT)).exists()
    ending = "The promise held" if shutil.which("skillspec") else "came back byte for byte"
    assert ending in cli("demo", cwd=tmp_path).stdout


def test_the_smallest_producer(tmp_path):
    exec(blocks("docs/wire-format.md", "python")[0], program := {})
    ledger = b'{"event":"a"}\n{ "event": "b" }\n'
    kinds = {int: "intValue", str: "stringValue"}
    spans = [
        {"attributes": [{"key": key, "value": {kinds[type(value)]: value}} for key, value in attributes.items()]}
        for attributes in program["spans_of"]("run-1", ledger)
    ]
    assert imported(spans, tmp_path / "out").ok
    assert (tmp_path / "out/run-1/execution.jsonl").read_bytes() == ledger


def test_the_recorder_page(tmp_path, reader, jaeger):
    shutil.copy(SPEC, tmp_path)
    (tmp_path / "boundary.yaml").write_text(blocks("docs/recorder.md", "yaml")[0])
    peer("skillspec")
    reader.type(as_command(blocks("docs/recorder.md", "python")[0]))
    (back,) = import_runs(from_url=jaeger.url, run="run-17", out=tmp_path / "out").runs
    assert (aligner_status(tmp_path / SPEC.name, back.path), back.records["late"]) == ("pass", 1)
    cli("rsi", "check", back.path)


def test_the_test_on_the_recorder_page(tmp_path, monkeypatch, recorded):
    def review(recorder):
        with recorder.run() as run:
            run.observe("tool.call", "spec-search")

    monkeypatch.chdir(tmp_path)
    (tmp_path / "boundary.yaml").write_text(blocks("docs/recorder.md", "yaml")[0])
    exec(blocks("docs/recorder.md", "python")[1], program := {"review": review})
    program["test_it_searches_once"](recorded)


def test_the_frameworks_page(tmp_path, reader):
    (tmp_path / "boundary.yaml").write_text(blocks("docs/recorder.md", "yaml")[0])
    two_lines, for_hosts = blocks("docs/frameworks.md", "python")
    before = "from opentelemetry.sdk.trace import TracerProvider\nfrom skillspec_otel import Recorder\n"
    call = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "model-x"}
    after = f"provider.get_tracer('framework').start_span('chat', attributes={call}).end()"
    reader.type(as_command(f"{before}provider = TracerProvider()\n{two_lines}{after}"))
    assert "[out] model.invoke model-x" in reader.type("skillspec-otel show runs")

    with_real_hosts = (ROOT / "tests/hosts/record.py").read_text()
    assert [line in with_real_hosts for line in re.findall("return .*", for_hosts)] == [True, True]


def test_the_rsi_page(tmp_path, reader):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    *_, printed = map(reader.type, blocks("docs/rsi.md", "sh")[0].splitlines())
    assert printed == blocks("docs/rsi.md", "text")[0]
    assert reader.type(as_command(blocks("docs/rsi.md", "python")[0])).endswith("supported\n")
    (tmp_path / "shown.yaml").write_text(blocks("docs/rsi.md", "yaml")[0])
    reader.type("skillspec-otel rsi check story/traffic --spec shown.yaml")


def test_shell_completion(reader):
    (line,) = (block for block in blocks("docs/align.md", "sh") if "COMPLETE" in block)
    press_tab = "COMP_WORDS=(skillspec-otel rep) COMP_CWORD=1; _skillspec_otel_completion skillspec-otel"
    assert reader.type(f"{line}{press_tab}; echo $COMPREPLY") == "replay\n"


def test_the_systemd_unit(tmp_path, jaeger):
    command = re.search("ExecStart=(.*)", (SHIPPING / "skillspec-otel.service").read_text())[1]
    command = command.replace("%h/.local/bin", str(Path(sys.executable).parent)).replace("%h", str(tmp_path))
    make_run(tmp_path / "work/app/.skillspec/traces", "served")
    service = subprocess.Popen(command.split(), env=os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": jaeger.endpoint})
    try:
        assert import_runs(from_url=jaeger.url, run="served", wait=60, out=tmp_path / "out").ok
    finally:
        service.terminate()
    assert service.wait(60) == 0
