"""Draws the rates of streamdedup and its peers."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure


def draw(rates: dict[str, dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(2 + 3.2 * len(rates), 2.8), layout="constrained")
    panels = figure.subplots(1, len(rates), sharey=True, squeeze=False)[0]
    for panel, (corpus, by_name) in zip(panels, rates.items(), strict=True):
        colours = ["#1f6feb" if name.startswith("streamdedup") else "#9aa4af" for name in by_name]
        panel.bar_label(panel.barh(list(by_name), list(by_name.values()), color=colours), fmt="{:,.0f}", padding=3)
        panel.set(title=f"{corpus}, records a second", xticks=[], xlim=(0, 1.2 * max(by_name.values())))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
