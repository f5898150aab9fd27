"""Which rates are fit to show. A status in JSON gives the others too, with their counts."""

from msgspec.structs import replace

from covary.model.threshold import FEWEST
from covary.monitor.shapes import Quality

TOO_FEW = f"fewer than {FEWEST} labels"


def fit_to_show(it: Quality) -> Quality:
    """Without the rates that rest on fewer than `FEWEST` labels."""
    good, bad = it.true_negatives + it.false_positives, it.true_positives + it.false_negatives
    rests_on = {
        "error_rate": it.labels,
        "calibration_error": it.labels,
        "false_positive_rate": good,
        "recall": bad,
        "precision": it.true_positives + it.false_positives,
        "auc": min(good, bad),
    }
    few = [name for name, count in rests_on.items() if min(count, it.distinct_labels) < FEWEST]
    return replace(it, **dict.fromkeys(few))


def why_no_error_rate(it: Quality) -> str | None:
    """None if the error rate is fit to show."""
    if not it.labels:
        return "no labels yet"
    if it.error_rate is None:
        return f"the good examples are {'mostly assumed' if it.assumed else 'unlabelled'}"
    return TOO_FEW if it.distinct_labels < FEWEST else None
