"""An MLflow tracking server. A search gives pages of trace ids, and the traces are then fetched by those."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, islice

from msgspec import Raw, Struct

from skillspec_otel.backends.query import Backend, Search
from skillspec_otel.backends.replies import Reply
from skillspec_otel.model.errors import RejectedError

_EXPERIMENTS = "/api/2.0/mlflow/experiments/search"
_TRACES = "/api/3.0/mlflow/traces"
_LARGEST_PAGE = 500
_EXPERIMENTS_A_SEARCH = 100
_IDS_A_REQUEST = 64  # which keeps the address under the 4 KB that its server allows
_SAMPLE = 32


class _Experiment(Struct):
    experiment_id: str
    name: str


class _Experiments(Struct):
    experiments: list[_Experiment] = []
    next_page_token: str | None = None


class _Info(Struct):
    trace_id: str


class _Hits(Struct):
    traces: list[_Info] = []
    next_page_token: str | None = None


class _Trace(Struct):
    trace_info: _Info


class _Traces(Struct):
    traces: list[_Trace] = []


class _RawTraces(Struct):
    traces: list[Raw] = []


class MLflow(Backend):
    name = "MLflow"
    word_for_project = "experiment"

    def is_there(self) -> bool:
        answer = self.ask(_EXPERIMENTS, {"max_results": 1})
        # A user who may see no experiment gets {}, as from many a server that is not MLflow.
        return isinstance(answer, dict) and not answer.keys().isdisjoint(["experiments", "next_page_token"])

    def traces(self, trace_ids: Iterable[str]) -> Iterator[Reply]:
        """An id is of one trace in all experiments, so this looks in all of them."""
        return self._traces_named(f"tr-{trace_id}" for trace_id in trace_ids)

    def search(self, search: Search) -> Iterator[Reply]:
        window = [
            f"trace.end_time_ms >= {search.since_ns // 10**6}",
            f"trace.timestamp_ms <= {search.until_ns // 10**6}",
        ]
        names: set[str] = set()
        for experiments in batched(self.chosen_among(self._experiments()), _EXPERIMENTS_A_SEARCH):
            if not search.tags or self._mostly_match(experiments, window, search):
                names.update(self._hits(experiments, window))
                continue
            # It has no OR, and compares an attribute only as text within the span. The key alone finds enough.
            for key in dict(search.tags):
                names.update(self._hits(experiments, [*window, f"trace.text LIKE '%{key}%'"]))
        return self._traces_named(sorted(names))

    def _mostly_match(self, experiments: Sequence[str], window: list[str], search: Search) -> bool:
        """A search by text reads every span again for each page. Where most traces match, fetching all is quicker."""
        sample = list(islice(self._hits(experiments, window), _SAMPLE))  # ids are random, so the first will do
        if len(sample) < _SAMPLE or not (reply := self._batch(sample)):
            return False
        keys = [key.encode() for key, _ in search.tags]
        texts = map(bytes, self.decoded(reply, _RawTraces).traces)
        return sum(any(key in text for key in keys) for text in texts) >= _SAMPLE / 2

    def _experiments(self) -> dict[str, str]:
        pages = self.pages(_EXPERIMENTS, {"max_results": 1000}, _Experiments, "page_token", lambda p: p.next_page_token)
        return {each.experiment_id: each.name for _, page in pages for each in page.experiments}

    def _hits(self, experiments: Sequence[str], conditions: list[str]) -> Iterator[str]:
        query = {
            "locations": [
                {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": e}} for e in experiments
            ],
            "filter": " AND ".join(conditions),
            "max_results": _LARGEST_PAGE,
            "order_by": ["request_id"],  # pages are offsets, and in the order of time a trace that grows can move
        }
        pages = self.pages(f"{_TRACES}/search", query, _Hits, "page_token", lambda p: p.next_page_token, by_post=True)
        return (hit.trace_id for _, page in pages for hit in page.traces)

    def _traces_named(self, names: Iterable[str]) -> Iterator[Reply]:
        for some in batched(names, _IDS_A_REQUEST):
            reply = self._batch(some)
            given = {trace.trace_info.trace_id for trace in self.decoded(reply, _Traces).traces} if reply else set()
            yield from [reply] if reply and given else []
            # It leaves out, in silence, a trace that its own SDK has not finished sending.
            yield from self.one_by_one(self._trace_named, (name for name in some if name not in given))

    def _batch(self, names: Sequence[str]) -> Reply | None:
        try:
            return self.download(f"{_TRACES}/batchGet", {"trace_ids": names})
        except RejectedError:  # one trace that it cannot load fails them all
            return None

    def _trace_named(self, name: str) -> Reply | None:
        return self.download(f"{_TRACES}/get", {"trace_id": name, "allow_partial": "true"})
