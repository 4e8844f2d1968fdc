"""Which other runs a seal names. A seal cannot show that its own run was lost whole, so runs vouch for each other."""

import threading
from collections.abc import Iterable

from skillspec_otel.model.seal import Claim

EACH_SIDE = 2
_MOST_REPEATED = 8


def with_repeated(neighbours: Iterable[Claim], named_before: Iterable[Claim]) -> tuple[Claim, ...]:
    """The neighbours, and then the latest few others that this run's earlier seal named.

    A later seal takes the place of an earlier one, whose loss then does not show. What that one said must not go too.
    """
    named = {claim.run: claim for claim in neighbours}
    others = [claim for claim in named_before if claim.run not in named]
    return (*named.values(), *others[:_MOST_REPEATED])


class LastSent:
    """The latest few runs that a sender has sent, each as it was last sent."""

    def __init__(self, claims: Iterable[Claim] = ()) -> None:
        self.claims = list(claims)
        self._lock = threading.RLock()

    def add(self, claim: Claim) -> None:
        # One more than a seal names, since one of them may be its own run.
        self.claims = [*self.others(claim.run), claim]

    def swap_in(self, claim: Claim) -> list[Claim]:
        """`others` and then `add`, as one step, since a Recorder's threads seal side by side."""
        with self._lock:
            others = self.others(claim.run)
            self.add(claim)
        return others

    def others(self, run: tuple[str, str]) -> list[Claim]:
        return [claim for claim in self.claims if claim.run != run][-EACH_SIDE:]
