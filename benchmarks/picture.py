"""Draws the README's picture: `python -m benchmarks.picture docs/clinic.png`."""

import sys

import numpy as np
from matplotlib.figure import Figure

import nestcodec as nc
from nestcodec.cli.demo import scores
from nestcodec.examples import clinic

EDGES = np.linspace(-9, 7, 65)
ARMS = {True: ("treated", "#0072B2"), False: ("untreated", "#D55E00")}


def main(path: str) -> None:
    model = nc.fit(clinic.sample(10_000), clinic.graph, seed=0)
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, title in zip(panels, ("As observed: treatment looks harmful", "Under do: it helps"), strict=True):
        for treated, (label, colour) in ARMS.items():
            do = {"visits.treated": treated} if panel is panels[1] else None
            ours, truth = (scores(source.sample(50_000, do, seed=1), treated) for source in (model, clinic))
            panel.hist(ours, EDGES, density=True, color=colour, alpha=0.35, label=f"{label}, nestcodec")
            panel.hist(truth, EDGES, density=True, color=colour, histtype="step", label=f"{label}, truth")
        panel.set(title=title, xlabel="symptom score of a visit", yticks=[])
        panel.spines[["top", "right", "left"]].set_visible(False)
    panels[0].legend(frameon=False, loc="upper left", fontsize="small")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main(sys.argv[1])
