"""What `kills.py` has counted, and the broken promises that it has seen."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Findings:
    counts: Counter[str] = field(default_factory=Counter)
    violations: list[str] = field(default_factory=list)

    def require(self, holds: bool, otherwise: str) -> None:
        if not holds:
            self.violations.append(otherwise)
