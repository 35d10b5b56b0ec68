"""`gputop simulate` on the openb trace: against the published allocations, and for speed and memory.

    python -m benchmarks.openb FOLDER [--only table|speed] [--plot docs/simulate.png]

FOLDER is data/csv of github.com/hkust-adsl/kubernetes-scheduler-simulator. Alibaba and HKUST published that
trace, and the figures below, with "Beware of Fragmentation" (Weng et al., USENIX ATC 2023).
"""

import argparse
import json
import math
import subprocess
import tempfile
from pathlib import Path

from benchmarks.measure import GPUTOP, Run, measure

POLICIES = ("random", "dot-product", "gpu-clustering", "gpu-packing", "best-fit", "fgd")
# Percent allocated at 130% load: means over seeds 42 to 51 of expected_results/analysis_allo_discrete.csv.
PUBLISHED = {
    "default": (87.47, 90.85, 91.88, 92.00, 93.08, 95.39),
    "cpu050": (91.24, 93.27, 93.79, 93.72, 93.79, 95.21),
    "cpu100": (89.11, 91.95, 92.64, 92.72, 93.44, 95.35),
    "cpu200": (83.77, 87.70, 89.92, 90.22, 92.40, 95.05),
    "cpu250": (80.42, 83.81, 87.99, 88.28, 91.45, 93.41),
    "gpushare40": (86.00, 89.56, 90.02, 90.03, 91.69, 94.15),
    "gpushare60": (83.65, 87.11, 87.20, 87.45, 89.36, 91.40),
    "gpushare80": (81.22, 84.49, 84.85, 85.00, 87.01, 89.30),
    "gpushare100": (79.44, 82.42, 82.65, 82.57, 85.01, 86.90),
    "gpuspec10": (87.43, 90.39, 92.18, 92.46, 93.30, 94.95),
    "gpuspec20": (87.24, 89.97, 92.25, 92.94, 93.30, 94.84),
    "gpuspec25": (86.94, 89.63, 92.08, 92.98, 93.23, 94.74),
    "gpuspec33": (86.46, 89.14, 92.12, 93.22, 93.09, 94.55),
    "multigpu20": (88.69, 92.06, 93.56, 93.71, 93.93, 95.65),
    "multigpu30": (89.27, 93.28, 94.72, 94.87, 94.72, 96.46),
    "multigpu40": (90.09, 94.19, 95.50, 95.74, 95.23, 96.99),
    "multigpu50": (90.27, 94.85, 95.81, 96.18, 95.74, 97.18),
}
PUBLISHED_SECONDS = 600
NODES = "openb_node_list_gpu_node.csv"


def command(nodes: Path, pods: Path, *more: str) -> list[str]:
    files = ["--nodes-csv", str(nodes), "--pods-csv", str(pods)]
    return [*GPUTOP, "simulate", *files, "--inflate", "1.3", "-o", "json", *more]


def table(folder: Path, plot: str | None) -> bool:
    """Every published trace that the folder has."""
    agrees = []
    print("trace        policy           ours  published  difference  allowed")
    for trace, figures in PUBLISHED.items():
        if not (pods := folder / f"openb_pod_list_{trace}.csv").exists():
            continue
        drawn = ("--plot", plot) if plot and trace == "default" else ()
        printed = subprocess.check_output(command(folder / NODES, pods, "--policy", "all", "--seed", "42-51", *drawn))
        ours = {each["policy"]: each["allocatedPercent"] for each in json.loads(printed)["policies"]}
        for policy, published in zip(POLICIES, figures, strict=True):
            mean, allowed = ours[policy]["mean"], max(0.5, 3 * ours[policy]["deviation"] / math.sqrt(10))
            agrees.append(abs(mean - published) <= allowed)
            row = f"{trace:<12} {policy:<15} {mean:5.2f}  {published:9.2f}  {mean - published:+10.2f}  {allowed:7.2f}"
            print(row + ("" if agrees[-1] else "  MISS"), flush=True)
    return bool(agrees) and all(agrees)


def tenfold(source: Path, target: Path) -> Path:
    header, *rows = source.read_text().splitlines()
    target.write_text("\n".join([header, *(f"x{copy}-{row}" for copy in range(10) for row in rows)]) + "\n")
    return target


def speed(folder: Path) -> bool:
    nodes, pods = folder / NODES, folder / "openb_pod_list_default.csv"
    once = min((measure(command(nodes, pods)) for _ in range(3)), key=lambda run: run.seconds)
    with tempfile.TemporaryDirectory() as scratch:
        large = measure(command(tenfold(nodes, Path(scratch, "nodes.csv")), tenfold(pods, Path(scratch, "pods.csv"))))
    quicker, growth = PUBLISHED_SECONDS / once.seconds, large.seconds / once.seconds
    print(
        f"fgd, default trace: {described(once)}; {quicker:.0f} times quicker than published (at least 100, in 300 MiB)"
    )
    print(f"ten times the nodes and pods: {described(large)}; {growth:.1f} times as long (at most 30)")
    return quicker >= 100 and once.mebibytes <= 300 and growth <= 30


def described(run: Run) -> str:
    (result,) = json.loads(run.output)["runs"]
    return f"{run.seconds:.2f} s, {run.mebibytes:.0f} MiB, {result['allocatedPercent']:.2f}% allocated"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=("table", "speed"))
    parser.add_argument("--plot", help="draw the default trace's runs to this file")
    options = parser.parse_args()
    if not (options.folder / NODES).exists():
        parser.error(f"{options.folder} has no {NODES}")
    met = [] if options.only == "table" else [speed(options.folder)]
    met += [] if options.only == "speed" else [table(options.folder, options.plot)]
    raise SystemExit(0 if all(met) else "a target was missed")


if __name__ == "__main__":
    main()
