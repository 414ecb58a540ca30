"""Runs the files in scripts/experiments, each with the command that its folder is named after."""

import json
import subprocess
import sys
from pathlib import Path

import tomlkit
from reproduction_page import EXPERIMENTS, PAGE, STORED, about, page

RUNS = Path("runs/reproduce")
TUNED_SEEDS = "10-14"  # none that a search has seen
BULKY = ("losses", "samples", "checkpoints")


def tagpipe(command: str, config: Path, out: Path) -> None:
    if status := subprocess.call([sys.executable, "-m", "tagpipe", command, "--config", config, "--out", out]):
        sys.exit(status)


def run(name: str) -> None:
    config, out = EXPERIMENTS[name], RUNS / name
    command = config.parent.name
    if command == "tune":
        tagpipe("tune", config, out / "search")
        plan = tomlkit.loads(config.read_text(encoding="utf-8")).unwrap()
        best = tomlkit.loads((out / "search" / "settings.toml").read_text(encoding="utf-8")).unwrap()
        command, config, out = "compare", out / "tuned.toml", out / "scores"
        config.write_text(tomlkit.dumps(plan | best | {"seeds": TUNED_SEEDS}), encoding="utf-8")
    tagpipe(command, config, out)
    result = json.loads((out / "result.json").read_text(encoding="utf-8"))
    for cell in result["cells"]:
        cell["runs"] = [{key: value for key, value in each.items() if key not in BULKY} for each in cell["runs"]]
    STORED.mkdir(parents=True, exist_ok=True)
    (STORED / f"{name}.json").write_text(json.dumps(result, separators=(",", ":")) + "\n", encoding="utf-8")


if __name__ == "__main__":
    if not sys.argv[1:] or not set(sys.argv[1:]) <= EXPERIMENTS.keys():
        print("".join(f"{name:22}{about(name)}\n" for name in EXPERIMENTS), end="")
        sys.exit(2 if sys.argv[1:] else 0)
    for name in sys.argv[1:]:
        run(name)
        PAGE.write_text(page(), encoding="utf-8")
