"""A runtime's counters."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(slots=True)
class Stats:
    """Totals since the runtime was made. Coalesced calls count as hits too."""

    hits: int = 0
    misses: int = 0
    bypasses: int = 0
    coalesced: int = 0
    misses_by_reason: Counter[str] = field(default_factory=Counter)
    bypasses_by_reason: Counter[str] = field(default_factory=Counter)
    not_stored_by_reason: Counter[str] = field(default_factory=Counter)

    saved_tokens: int = 0
    saved_cost_usd: float = 0.0
    saved_invocations: int = 0

    writes: int = 0
    writes_dropped: int = 0
    store_errors: int = 0
    marks_dropped: int = 0

    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    prompt_cache_saved_usd: float = 0.0
    """What the providers' own caches saved on live calls, less what writing to them cost."""

    def to_dict(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self.__slots__}
        return {k: dict(v) if isinstance(v, Counter) else v for k, v in values.items()}

    def snapshot(self) -> "Stats":
        return replace(
            self,
            misses_by_reason=self.misses_by_reason.copy(),
            bypasses_by_reason=self.bypasses_by_reason.copy(),
            not_stored_by_reason=self.not_stored_by_reason.copy(),
        )
