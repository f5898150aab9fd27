"""What an analyst may ask for, and the command that each request comes to."""

import time
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from covary import commands
from covary_workers.telemetry.replies import Receipt

if TYPE_CHECKING:
    from covary.query.window import StoredWindow

MAX_LABELLED = 1000
"""URLs, and likewise ids, in one request."""

Name = Annotated[str, Meta(min_length=1, max_length=200)]
Note = Annotated[str, Meta(max_length=1000)]
_Texts = Annotated[list[Annotated[str, Meta(min_length=1)]], Meta(max_length=MAX_LABELLED)]


class LabelRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Call URLs or held examples bad or good, or take back what this source said of them."""

    action: Literal["bad", "good", "retract"]
    urls: _Texts = []
    ids: _Texts = []
    source: Name = "analyst"
    note: Note = ""
    author: Name = "api"  # as the caller gives it, since all callers share one token

    def __post_init__(self) -> None:
        if not (self.urls or self.ids):
            raise ValueError("give `urls` or `ids`")

    def command(self, window: "StoredWindow") -> commands.Label:
        from covary.query.subjects import subjects_of

        retracting = self.source if self.action == "retract" else None
        subjects = subjects_of(window, self.urls, self.ids, retracting)
        given = self.source, time.time(), self.author, self.note
        return commands.Label(self.action, subjects, *given)


class LabelReceipt(Receipt, frozen=True):
    labels: int  # one for each URL, or under a join by id for each example
    verdicts: bool  # false if labels only teach, and do not decide a URL's next visit
