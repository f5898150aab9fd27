"""What an operator can ask of a running pipeline. Each is logged as the plan of its own round."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from covary.settings.pipeline import Budget, PipelineSettings, Shards, Share


class _Command(Struct, frozen=True, forbid_unknown_fields=True, tag=str.lower, tag_field="command"):
    pass


class Pause(_Command, frozen=True):
    """Stop learning. Scoring, the join and the metrics go on."""


class Resume(_Command, frozen=True):
    """Learn again, from the labels that join from now on."""


class Threshold(_Command, frozen=True):
    """Flag above a fixed probability, or follow a false-positive budget."""

    probability: Share | None = None
    budget: Budget | None = None

    def __post_init__(self) -> None:
        if (self.probability is None) == (self.budget is None):
            raise ValueError("give either a probability or a budget")


class Override(_Command, frozen=True):
    """Allow or block a URL, or a domain with its subdomains, whatever the model says."""

    action: Literal["allow", "block", "remove"]
    kind: Literal["url", "domain"]
    value: Annotated[str, Meta(min_length=1, max_length=4096)]


class Admit(_Command, frozen=True):
    """Take labels again from a source that a rollback excluded."""

    source: str


class Promote(_Command, frozen=True):
    """Let a challenger make the predictions. The learner it replaces goes on in shadow."""

    learner: str


class Rollback(_Command, frozen=True):
    """Return the learners to a snapshot, and perhaps learn again what has been joined since."""

    snapshot: Annotated[int, Meta(ge=0)]
    relearn: bool = False
    without: tuple[Annotated[str, Meta(min_length=1)], ...] = ()  # label sources, kept excluded


class Rescale(_Command, frozen=True):
    shards: Shards


class Reconfigure(_Command, frozen=True):
    """Made by a restart with other settings, once the rounds logged under the old ones are done."""

    settings: PipelineSettings


Request = Pause | Resume | Threshold | Override | Admit | Promote | Rollback | Rescale
Command = Request | Reconfigure
