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
        self.known = list(known)
        self._set = pa.array(self.known, pa.string())

    def numbers(self, names: pa.Array) -> Array:
        """Null has the number of the empty name."""
        if names.null_count == len(names):
            return np.ones(len(names), np.int32)
        names = names.fill_null("") if names.null_count else names
        found = pc.index_in(names, self._set)
        if found.null_count:
            names = pc.utf8_slice_codeunits(names, 0, _LONGEST)
            if len(self.known) < MAX_NAMES:
                met = pc.unique(names)[:MAX_NAMES].to_pylist()
                self.known = list(dict.fromkeys([*self.known, *met]))[:MAX_NAMES]
                self._set = pa.array(self.known, pa.string())
            found = pc.index_in(names, self._set).fill_null(0)
        return found.to_numpy()
