"""What a round asks of the kernel PCA stage."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from covary.rows import Array, Rows
from covary.state import State


class Observation(NamedTuple):
    novelty: Array  # one for each row; NaN until the stage has a basis
    coordinates: Array  # rows × directions, in a basis kept aligned over time; 0 until then


class Stage(Protocol):
    """Each verb is a pure function of the state and its arguments, which may be read-only."""

    def observe(self, rows: Rows) -> Observation:
        """Changes nothing. A row's result does not depend on the rest of its batch."""

    def propose(self, rows: Rows, keys: Array) -> tuple[Observation, Any]:
        """On a shard: observe the rows, and give their share of the next basis. Changes nothing.

        `keys` are uniform uint64 hashes of the examples, the only source of randomness.
        """

    def merge(self, shares: Sequence[Any]) -> Any | None:
        """On the compaction actor: sum the shares, and return the new basis if one is due."""

    def apply(self, change: Any) -> None:
        """On a shard: take up a new basis."""

    def state(self) -> State:
        """All that `load` needs in order to continue with exactly the same results."""

    def load(self, state: State) -> None:
        """Take up a stored state. The stage is new, and has the settings of the stored one."""
