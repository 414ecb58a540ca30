"""Print the project's dependencies and those of its users' extras, each pinned to its lower bound, for pip."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [requirement for extra in ("faiss", "peft", "tune") for requirement in project["optional-dependencies"][extra]]
for requirement in project["dependencies"] + extras:
    bound = re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement)
    if bound is None:
        raise SystemExit(f"{requirement} has no lower bound. Give it one in pyproject.toml.")
    print(f"{bound[1]}=={bound[2]}")
