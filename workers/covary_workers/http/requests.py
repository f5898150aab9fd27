"""What an analyst may ask for, and the command that each request comes to."""

import time
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from covary import commands
from covary.errors import ConfigError
from covary.model.override_checks import check, is_broad, kind_of
from covary.model.overrides import MAX_OVERRIDES
from covary.settings import seconds
from covary_workers.telemetry.replies import Receipt

if TYPE_CHECKING:
    from covary.query.window import StoredWindow

MAX_LABELLED = 1000
"""URLs, and likewise ids, in one request."""

Name = Annotated[str, Meta(min_length=1, max_length=200)]
Note = Annotated[str, Meta(max_length=1000)]
_Value = Annotated[str, Meta(min_length=1, max_length=4096)]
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

    def command(self, window: "StoredWindow") -> commands.GiveLabels:
        from covary.query.subjects import subjects_of

        retracting = self.source if self.action == "retract" else None
        subjects = subjects_of(window, self.urls, self.ids, retracting)
        given = self.source, time.time(), self.author, self.note
        return commands.GiveLabels(self.action, subjects, *given)


class OverrideRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Set or remove overrides, all or none."""

    action: Literal["allow", "block", "remove"]
    values: Annotated[list[_Value], Meta(min_length=1, max_length=MAX_OVERRIDES)]
    kind: commands.OverrideKind | None = None  # by default, as each value looks
    expires: str | None = None  # a duration from now, such as "7d"
    note: Note = ""
    author: Name = "api"
    confirmed: bool = False  # a rule as broad as `com` gets a 409 without it

    def rules(self) -> tuple[tuple[commands.OverrideKind, str], ...]:
        """Raises if a new one could never match."""
        rules = tuple((self.kind or kind_of(it), it) for it in dict.fromkeys(self.values))
        for rule in rules if self.action != "remove" else ():
            check(*rule)
        return rules

    def question(self) -> str | None:
        """What a person should confirm, if anything."""
        broad = [it for kind, it in self.rules() if self.action != "remove" and is_broad(kind, it)]
        if not broad:
            return None
        some = ", ".join(broad[:5]) + ", ..." * (len(broad) > 5)
        return f"this would {self.action} every site under {some}, whoever owns it"

    def command(self) -> commands.SetOverrides:
        now = time.time()
        if self.expires is not None and (self.action == "remove" or not seconds(self.expires)):
            raise ConfigError("an expiry is for a rule that is being set, and must be above 0")
        ends = now + seconds(self.expires) if self.expires else None
        return commands.SetOverrides(self.action, self.rules(), now, self.author, self.note, ends)


class LabelReceipt(Receipt, frozen=True):
    labels: int  # one for each URL, or under a join by id for each example
    verdicts: bool  # false if labels only teach, and do not decide a URL's next visit
