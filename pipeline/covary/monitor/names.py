"""Sources by number, with a limit on how many are told apart."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.monitor.shapes import OTHER
from covary.rows import Array

MAX_NAMES = 64
"""Counting `OTHER` and the empty name."""

_LONGEST = 200  # as in the join, so that a name can be copied to `covary rollback --without`


class Names:
    def __init__(self, known: Sequence[str] = (OTHER, "")) -> None:
        self._know(known)

    def numbers(self, names: pa.Array) -> Array:
        """Null has the number of the empty name."""
        if names.null_count == len(names):
            return np.ones(len(names), np.int32)
        found = pc.index_in(names, options=self._lookup)
        if found.null_count:
            names = pc.utf8_slice_codeunits(names, 0, _LONGEST)
            if len(self.known) < MAX_NAMES:
                met = pc.unique(names).drop_null()[:MAX_NAMES].to_pylist()
                self._know(list(dict.fromkeys([*self.known, *met]))[:MAX_NAMES])
            found = pc.index_in(names, options=self._lookup).fill_null(0)
        return self._numbers.take(found.to_numpy())

    def _know(self, known: Sequence[str]) -> None:
        self.known = list(known)
        self._lookup = pc.SetLookupOptions(pa.array([*known, None], pa.string()))
        self._numbers = np.array([*range(len(known)), 1], np.int32)
