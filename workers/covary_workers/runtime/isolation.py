"""Finds the record that crashes a round."""

from collections.abc import Callable

from msgspec.structs import replace

from covary.partitions import Partition
from covary.snapshots.formats import Plan


def find_culprit(plan: Plan, crashes: Callable[[Plan], bool]) -> tuple[Partition, int] | None:
    """The place of the first record with which the round crashes, by halving.

    None if no record is to blame: the round crashes without any, or does not crash every time.
    """

    def head(count: int) -> Plan:
        spans = []
        for span in plan.spans:
            if count > 0:
                spans.append(span._replace(end=min(span.end, span.start + count)))
            count -= span.end - span.start
        return replace(plan, spans=tuple(spans))

    safe, unsafe = 0, sum(span.end - span.start for span in plan.spans)
    if not unsafe or not crashes(plan) or crashes(head(0)):
        return None
    while unsafe - safe > 1:
        middle = (safe + unsafe) // 2
        safe, unsafe = (safe, middle) if crashes(head(middle)) else (middle, unsafe)
    if not crashes(head(unsafe)):  # a death with another cause misled the search
        return None
    last = head(unsafe).spans[-1]
    return last.partition, last.end - 1
