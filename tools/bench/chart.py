"""Results as a picture."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from tools.bench.results import OURS, Results, advantage
from tools.bench.tables import families


def draw(results: Results, path: Path) -> None:
    """Plot each peer's time over ours. The file's suffix chooses its format."""
    rows = {name: row.times() for name, row in results.rows.items() if advantage(row.times())}
    figure = Figure(figsize=(8, 1.5 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    peers = [family for family in families(results) if not family.startswith(OURS)]
    for peer, marker in zip(peers, "osD^vP", strict=False):
        ratios = {place: advantage(times, peer) for place, times in enumerate(rows.values()) if peer in times}
        axes.plot(list(ratios.values()), list(ratios), marker, label=peer, alpha=0.8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.set_xlabel("the peer's time over ours (right of 1, ours is faster)")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    if peers:
        figure.legend(loc="outside upper center", ncols=len(peers), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):  # small, and the same for the same results
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
