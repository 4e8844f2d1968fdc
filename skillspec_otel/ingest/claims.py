"""What the seals among some spans say was sent, beside what those seals themselves cover."""

from collections.abc import Iterable

from msgspec import Struct

from skillspec_otel.model.seal import Claim, Extent
from skillspec_otel.wire.decoder import DecodedSpan


class Claims(Struct):
    sealed: dict[tuple[str, str], Extent] = {}
    """By run id and key, the longest seal that has arrived."""
    unmet: set[Claim] = set()
    """As far as `sealed` could tell when they came. The last word is had when the run is assembled."""

    def add(self, other: Claims) -> None:
        for run, extent in other.sealed.items():
            self.sealed[run] = max(self.sealed.get(run, extent), extent)
        self.unmet.update(filter(self._is_unmet, other.unmet))

    def still_unmet(self) -> set[Claim]:
        self.unmet = set(filter(self._is_unmet, self.unmet))
        return self.unmet

    def _is_unmet(self, claim: Claim) -> bool:
        sealed = self.sealed.get(claim.run)
        return sealed is None or sealed < claim.extent or claim.unreadable_at is not None


def claims_in(spans: Iterable[DecodedSpan]) -> Claims:
    claims = Claims()
    for span in spans:
        if span.seal:
            claims.unmet.update(span.seal.neighbours)
            if not span.seal.unreadable:
                run = span.run_id, span.key
                claims.sealed[run] = max(claims.sealed.get(run, span.extent), span.extent)
    claims.still_unmet()
    return claims
