from dataclasses import dataclass
from datetime import date


@dataclass(frozen=True)
class Payment:
    day: date
    payee: str
    cents: int

    @property
    def is_spending(self):
        return self.cents < 0
