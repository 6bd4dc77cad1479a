"""Plot throughput against batch size, from the files that `warpenv bench --out` writes.

python scripts/plot_benchmarks.py docs/images/performance.png FILE.json ...
"""

import json
from collections import defaultdict
from pathlib import Path

import click
from matplotlib import colormaps
from matplotlib.figure import Figure

from warpenv.files import atomic_path

INTERFACES = ("out", "graph")  # the later one is shown where both were timed


@click.command(help=__doc__)
@click.argument("picture", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(picture: Path, files: tuple[Path, ...]) -> None:
    # By hardware, environment and batch size.
    rates: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for report in (json.loads(file.read_bytes()) for file in files):
        for interface in INTERFACES:
            for row in report["rows"]:
                if row["interface"] == interface and "peer" not in row:
                    rates[report["hardware"]][report["env"]][row["num_envs"]] = row["agent_steps_per_s"]
    names = sorted({name for by_env in rates.values() for name in by_env})
    figure = Figure(figsize=(4.5 * len(rates) + 2.5, 4), layout="constrained")
    panels = figure.subplots(1, len(rates), sharey=True, squeeze=False)[0]
    for panel, (hardware, by_env) in zip(panels, rates.items(), strict=True):
        for name, by_size in sorted(by_env.items()):
            colour = colormaps["tab20"](2 * names.index(name) % 19)
            panel.loglog(*zip(*sorted(by_size.items()), strict=True), ".-", color=colour, label=name)
        panel.set(title=hardware, xlabel="replicas")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("agent-steps/s")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    with atomic_path(picture) as temporary:
        figure.savefig(temporary, dpi=110)


if __name__ == "__main__":
    main()
