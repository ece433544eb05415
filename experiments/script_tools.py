"""What the scripts share: their arguments, and how they write tables and figures."""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure


def arguments(description, quick, data=None):
    """``--out``, ``--quick`` and, if the script reads a file, its path. ``quick`` and ``data`` are their help."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    if data:
        parser.add_argument("data", type=Path, help=data)
    parser.add_argument("--out", type=Path, default=Path(Path(parser.prog).stem), help="the folder to write to")
    parser.add_argument("--quick", action="store_true", help=quick)
    options = parser.parse_args()
    if data and not options.data.is_file():
        parser.error(f"there is no file {options.data}")
    options.out.mkdir(parents=True, exist_ok=True)
    return options


def write_table(out, name, table, *, index=True):
    table.to_csv(out / f"{name}.csv", index=index)
    print(f"{name}.csv\n{table.to_string(index=index, float_format='{:.6g}'.format, na_rep='')}\n", flush=True)


def estimates(result):
    """The ``value``, ``mcse`` and ``ok`` of each statistic in a result of ``ps.sensitivity``."""
    columns = {name: result.data[name].values for name in ("value", "mcse", "ok")}
    return pd.DataFrame(columns, result.data.indexes["statistic"])


def write_surface(out, name, surface, **plot):
    """A manifold, its figure, and a table of each statistic's extremes."""
    print(surface, end="\n\n", flush=True)
    surface.save(out / f"{name}.nc")
    surface.plot(**plot).savefig(out / f"{name}.png")
    ends = surface.range()[["min", "min_se", "max", "max_se"]].to_pandas()
    ends.assign(ok=surface.converged).to_csv(out / f"{name}.csv")


def panels(count, width=4.6):
    figure = Figure(figsize=(width * count, 3.8), dpi=130, layout="constrained")
    grid = figure.subplots(1, count, squeeze=False)[0]
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid
