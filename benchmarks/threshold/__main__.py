"""Gaines and Quarmby's experiments. Each prints a table, and saves a plot as NAME.svg."""

from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks import harness
from benchmarks.threshold import control, element, training

EXPERIMENTS = {
    "boats": control.measure_competition,
    "bounded": element.measure_bounded_convergence,
    "triplicate": control.compare_triplication,
    "capacity": element.measure_capacity,
    "codes": control.compare_encodings,
    "trainer": training.measure_threshold_curriculum,
    "dock": training.measure_docking_curriculum,
    "advice": training.measure_advice,
    "speed": element.measure_update_rate,
}


def main():
    parser = harness.create_parser(__doc__, EXPERIMENTS, seed_count=30)
    parser.add_argument("--plots", type=Path, default=Path("docs", "figures"), metavar="DIR")
    args = parser.parse_args()
    args.plots.mkdir(parents=True, exist_ok=True)
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "hardwire", "font.size": 9}
    for name in args.tasks:
        figure, axes = plt.subplots(figsize=(6, 2.8), layout="constrained")
        axes.spines[["top", "right"]].set_visible(False)
        EXPERIMENTS[name](args.seeds, axes)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(frameon=False)
        figure.savefig(args.plots / f"{name}.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
