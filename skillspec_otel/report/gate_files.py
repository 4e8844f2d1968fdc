"""The files that `align` writes."""

from collections.abc import Mapping

from skillspec_otel.gate.verdict import Gate
from skillspec_otel.model.errors import InputError, SkillSpecOtelError
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.report.display import masked_error, masked_run
from skillspec_otel.report.markdown import markdown
from skillspec_otel.report.run_tree import tree_of
from skillspec_otel.system.output import write_to

_MOST_LINES_A_SECTION = 60


class GateFiles:
    def __init__(self, paths_by_option: Mapping[str, str]) -> None:
        self._paths = paths_by_option
        if "--html" in paths_by_option:
            from skillspec_otel.report.html import Page  # Jinja is slow to import

            self._page = Page()

    def add(self, run: RecordedRun) -> None:
        if "--html" in self._paths:
            self._page.add(tree_of(masked_run(run), _MOST_LINES_A_SECTION))

    def write(self, gate: Gate) -> list[SkillSpecOtelError]:
        """One that cannot be written stops no other."""
        errors = []
        for option, path in self._paths.items():
            try:
                write_to(path, self._content(option, gate))
            except InputError as error:
                errors.append(masked_error(error))
        return errors

    def _content(self, option: str, gate: Gate) -> bytes:
        if option == "--junit":
            from skillspec_otel.report.junit import junit  # its library is slow to import

            return junit(gate)
        return (self._page.html(gate) if option == "--html" else markdown(gate)).encode()
