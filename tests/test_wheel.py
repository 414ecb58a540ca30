import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_outside_the_checkout_with_its_prompts_and_page(tmp_path, folder, tiny):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("tagpipe", "prompts"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    install = ["install", "-q", "--no-deps", "--no-index", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    assert (site / "tagpipe" / "py.typed").exists()

    code = f"import tagpipe.cli; assert tagpipe.__file__.startswith({str(site)!r}); tagpipe.cli.main()"
    command = ["compare", folder, "--models", tiny(), "--prompt", "topic", "--seeds", "1", "--out", "out", "--json"]
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run([sys.executable, "-c", code, *command], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert "main topic" in json.loads(done.stdout)["cells"][0]["runs"][0]["features"][0]["template"]
    assert (tmp_path / "out" / "report.html").exists()
