"""Plots of cumulative mistakes. They need matplotlib, which is optional."""

from collections.abc import Mapping
from pathlib import Path

from covary.errors import ConfigError
from covary.rows import Array

FORMATS = (".png", ".svg", ".pdf")


def check_plot(path: str) -> None:
    """Raise now what would stop the plot after a long run."""
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise ConfigError("plots need matplotlib: install Covary's plot extra") from None
    if Path(path).suffix.lower() not in FORMATS:
        raise ConfigError(f"{path}: a plot's name must end in {', '.join(FORMATS)}")
    if not Path(path).parent.is_dir():
        raise ConfigError(f"{path}: there is no folder {Path(path).parent}")


def plot_mistakes(curves: Mapping[str, tuple[Array, Array]], path: str, title: str) -> None:
    """Draw each named curve of (examples, mistakes so far)."""
    check_plot(path)
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    ranked = sorted(curves.items(), key=lambda item: -item[1][1][-1])  # the legend's order
    for place, (name, (examples, mistakes)) in enumerate(ranked):
        style = ("-", "--", ":", "-.")[place // 10 % 4]  # there are ten colours
        axes.plot(examples, mistakes, style, label=f"{name} ({mistakes[-1]:,.0f})")
    axes.set(xlabel="examples", ylabel="cumulative mistakes", xlim=(0, None), ylim=(0, None))
    axes.set_title(title, loc="left", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True))
        axis.set_major_formatter("{x:,.0f}")
    figure.legend(loc="outside right upper", frameon=False)
    try:
        figure.savefig(path, dpi=120)
    except OSError as error:
        raise ConfigError(f"{path}: cannot write the plot: {error.strerror}") from None
