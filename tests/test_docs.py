"""The docs' programs, and the examples' commands, work as they are written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from skillspec_otel import import_runs
from skillspec_otel.model.problems import ProblemKind
from skillspec_otel.wire import keys
from skillspec_otel.wire.fields import TABLES
from tests.support.command import cli
from tests.support.peers import ROOT, peer
from tests.support.runs import aligner_status, make_run
from tests.support.spans import imported

SPEC = ROOT / "skillspec_otel/demo/skill.spec.yml"
SHIPPING = ROOT / "examples/shipping"


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def shell(tmp_path, jaeger):
    def run(script, **environ):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environ = os.environ | {"PATH": path, "OTEL_EXPORTER_OTLP_ENDPOINT": jaeger.endpoint} | environ
        done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environ, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def as_command(program):
    return shlex.join(["python", "-c", program])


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
    assert "The promise held" in cli("demo", cwd=tmp_path).stdout


def test_the_wire_format_page_names_every_key_and_field():
    def names(table):
        for name, field in table.items():
            yield from names(field) if isinstance(field, dict) else [name]

    page = (ROOT / "docs/wire-format.md").read_text()
    constants = [
        value
        for value in vars(keys).values()
        if isinstance(value, str) and value.startswith(("skillspec.", "harness_rsi."))
    ]
    fields = [name for table in TABLES.values() for name in names(table)]
    assert [key for key in constants if key not in page and key != keys.EVENT] == []
    assert [name for name in fields if not re.search(rf"[`.]{name}`", page)] == []


def test_the_import_page_names_every_kind_of_problem():
    page = (ROOT / "docs/import.md").read_text()
    assert [kind for kind in get_args(ProblemKind) if f"`{kind}`" not in page] == []


def test_every_file_that_the_development_page_names_is_there():
    named = re.findall(r"`(\w+/\w+\.py)`", (ROOT / "docs/development.md").read_text())
    assert len(named) > 20
    assert [name for name in named if not (ROOT / "skillspec_otel" / name).exists()] == []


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


def test_the_recorder_page(tmp_path, shell, jaeger):
    shutil.copy(SPEC, tmp_path)
    (tmp_path / "boundary.yaml").write_text(blocks("docs/recorder.md", "yaml")[0])
    peer("skillspec")
    shell(as_command(blocks("docs/recorder.md", "python")[0]))
    (back,) = import_runs(from_url=jaeger.url, run="run-17", out=tmp_path / "out").runs
    assert (aligner_status(tmp_path / SPEC.name, back.path), back.records["late"]) == ("pass", 1)
    cli("rsi", "check", back.path)


def test_the_export_page(tmp_path, shell):
    make_run(tmp_path / ".skillspec/traces")
    assert shell(as_command(blocks("docs/export.md", "python")[0])).startswith("run-1 complete")


def test_the_rsi_page(tmp_path, shell):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    assert shell(blocks("docs/rsi.md", "sh")[0]).endswith(blocks("docs/rsi.md", "text")[0])
    assert shell(as_command(blocks("docs/rsi.md", "python")[0])).endswith("supported\n")
    (tmp_path / "shown.yaml").write_text(blocks("docs/rsi.md", "yaml")[0])
    shell("skillspec-otel rsi check story/traffic --spec shown.yaml")


def test_the_align_page(week, shell):
    shown = shell(f"cd {week} && {as_command(blocks('docs/align.md', 'python')[0])}").splitlines()
    assert (len(shown), shown[-2]) == (72, "False 0 browser")


def test_shell_completion(shell):
    (line,) = (block for block in blocks("docs/align.md", "sh") if "COMPLETE" in block)
    press_tab = "COMP_WORDS=(skillspec-otel rep) COMP_CWORD=1; _skillspec_otel_completion skillspec-otel"
    assert shell(shlex.join(["bash", "-c", f"{line}{press_tab}; echo $COMPREPLY"])) == "replay\n"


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
