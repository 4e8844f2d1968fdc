"""The advice on a missing extra suits the installer. Environments that are made alike stand in for pipx's and uv's."""

import subprocess
import sys
import venv

import pytest

from tests.support.command import python
from tests.support.peers import ROOT


def test_a_command_that_needs_scipy_says_how_to_get_it():
    program = """
        sys.modules["scipy"] = None
        from skillspec_otel.cli.main import main
        main()
    """
    said = python(program, "rsi", "propose", ROOT / "examples/conformance", code=2).stderr
    assert f"Run `{sys.executable} -m pip install scipy`" in said


@pytest.mark.parametrize("installer", ["pipx", "uv"])
def test_an_environment_with_no_pip(tmp_path, installer):
    venv.create(folder := tmp_path / "skillspec-otel")
    if installer == "pipx":
        (folder / "pipx_metadata.json").touch()
    program = "from installing import command_to_install; print(command_to_install('scipy'))"
    command = [folder / "bin/python", "-B", "-c", program]
    said = subprocess.run(command, cwd=ROOT / "skillspec_otel/system", capture_output=True, text=True).stdout.strip()
    expected = {"pipx": "pipx inject skillspec-otel scipy", "uv": f"uv pip install --python {folder}/bin/python scipy"}
    assert said == expected[installer]
