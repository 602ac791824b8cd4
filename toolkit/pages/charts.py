"""Charts as figures and as SVG. Each chart is a function that draws on one set of axes."""

import io
import math
from collections.abc import Callable, Sequence

from toolkit.runtime.errors import needs_extra

with needs_extra("tools"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Panel = Callable[[Axes], None]

_PANEL_INCHES = (5.2, 3.4)


def sheet(panels: Sequence[Panel], inches: tuple[float, float] = _PANEL_INCHES) -> Figure:
    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    figure = Figure((inches[0] * columns, inches[1] * rows), layout="constrained")
    for place, draw in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        draw(axes)
        axes.spines[["top", "right"]].set_visible(False)
        axes.title.set_fontsize(11)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize=8)
    return figure


def as_svg(panel: Panel) -> bytes:
    """Small enough that its labels can be read at a phone's width."""
    buffer = io.BytesIO()
    sheet([panel], (4.6, 3.2)).savefig(
        buffer, format="svg", metadata={"Creator": None, "Date": None, "Format": None, "Type": None}
    )
    return buffer.getvalue()
