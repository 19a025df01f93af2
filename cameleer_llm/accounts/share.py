"""The sums of one worker's share of a limit. No I/O."""

from typing import NamedTuple

from cameleer_llm.store.allowances import ROUNDING


class Reservation(NamedTuple):
    amount: float
    returnable: float
    """The part that its call cannot have used, if the worker dies under it."""
    period: float


class Share:
    """What a worker has `taken` from the store in a period is in hand, reserved, or spent."""

    def __init__(self) -> None:
        self.period = 0.0
        """When it ends, by the store's clock."""
        self.taken = 0.0
        self.in_hand = 0.0
        """Negative when calls have used more than they reserved."""
        self.reserved = 0.0
        self.returnable = 0.0
        """Of what is reserved."""
        self.promised = 0.0
        """What the store gives to others if this worker dies. Never more than `in_hand + returnable`."""

    def has(self, amount: float) -> bool:
        return self.in_hand >= amount - ROUNDING

    def reserve(self, amount: float, returnable: float) -> Reservation | None:
        after = self.in_hand - amount
        if after < -ROUNDING or after + self.returnable + returnable < self.promised - ROUNDING:
            return None
        self.in_hand = after
        self.reserved += amount
        self.returnable += returnable
        return Reservation(amount, returnable, self.period)

    def settle(self, reservation: Reservation, used: float) -> None:
        if reservation.period == self.period:
            self.reserved -= reservation.amount
            self.returnable -= reservation.returnable
            self.in_hand += reservation.amount - used
        else:  # A call belongs to the period in which it began, as far as it was reserved there.
            self.in_hand -= max(used - reservation.amount, 0.0)

    def add(self, amount: float) -> None:
        """A negative amount goes back to the store."""
        self.taken += amount
        self.in_hand += amount

    def begin(self, period: float) -> None:
        """Only a debt is carried over."""
        self.period, self.in_hand = period, min(self.in_hand, 0.0)
        self.taken = self.reserved = self.returnable = 0.0
