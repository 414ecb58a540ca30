"""The package as a user gets it: built, installed offline, and run far from the checkout."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HOME

ROOT = Path(__file__).parents[1]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]


def run(*command, cwd=None, **variables):
    """The output of a command that inherits nothing which points at this checkout, its repository or its cache."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_", "TAGPIPE_"))
    }
    done = subprocess.run(command, cwd=cwd, env=inherited | variables, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


class Installation:
    """A new virtual environment that holds tagpipe alone, and borrows the dependencies from the running one."""

    def __init__(self, prefix, requirement):
        venv.create(prefix, symlinks=True)
        paths = sysconfig.get_paths("venv", {"base": prefix, "platbase": prefix})
        self.packages, self.scripts = Path(paths["purelib"]), Path(paths["scripts"])
        # Python skips the .pth files of a folder added this way, so an editable tagpipe cannot fill a gap in this one.
        (self.packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
        install = ["install", *OFFLINE, "--ignore-installed", "--no-compile", requirement]
        run(self.scripts / "python", "-m", "pip", *install, cwd=prefix)

    def files(self):
        """Without the two in which pip notes where the package came from and went to."""
        found = contents(self.packages)
        return {name: found[name] for name in found if not name.endswith(("/RECORD", "/direct_url.json"))}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the working files, since a build writes beside them."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("tagpipe", "prompts"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def from_wheel(source, tmp_path_factory):
    wheels = tmp_path_factory.mktemp("wheels")
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", wheels, source, cwd=wheels)
    (wheel,) = wheels.glob("tagpipe-*-py3-none-any.whl")
    return Installation(tmp_path_factory.mktemp("from-wheel"), wheel)


@pytest.fixture
def from_git(source, tmp_path):
    if not shutil.which("git"):
        pytest.skip("needs git on the PATH")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "-m", "The working files"]):
        run("git", *identity, *step, cwd=source, GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
    return Installation(tmp_path / "from-git", f"git+{source.as_uri()}")


@pytest.fixture
def installed(from_wheel, tmp_path):
    """Run the console script in the empty folder `work`, with the user's cache folder at `user-cache`."""
    (tmp_path / "work").mkdir()

    def call(*arguments):
        before = contents(from_wheel.packages)
        folders = {"XDG_CACHE_HOME": str(tmp_path / "user-cache"), "HF_HOME": HF_HOME}
        out = run(from_wheel.scripts / "tagpipe", *arguments, cwd=tmp_path / "work", **folders)
        assert contents(from_wheel.packages) == before, "the command wrote into site-packages"
        return out

    return call


def test_the_wheel_holds_every_module_and_prompt_the_page_and_the_licence(from_wheel):
    shipped = contents(from_wheel.packages / "tagpipe")
    prompts = {f"prompts/{name}" for name in contents(ROOT / "prompts")}
    assert set(shipped) == set(contents(ROOT / "tagpipe")) | prompts
    assert {"py.typed", "report/page.html", "prompts/topic.toml"} <= set(shipped)
    (metadata,) = from_wheel.packages.glob("tagpipe-*.dist-info")
    assert (metadata / "licenses" / "LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()
    assert {path.name for path in from_wheel.packages.iterdir()} == {"tagpipe", metadata.name, "dependencies.pth"}


def test_a_git_url_installs_the_same_files(from_wheel, from_git):
    assert from_git.files() == from_wheel.files()


def test_the_demo_beats_the_features_alone_and_writes_only_to_the_users_cache(installed, real, tmp_path):
    real("minilm")
    out = installed("demo")
    lines = [line.split() for line in out.splitlines() if line.startswith("minilm+tfidf ")]
    rows = {words[1]: float(words[4]) for words in lines}
    assert set(rows) == {"gca+ifl", "raw", "sgc", "ppr", "untrained", "gca:epochs=0"}
    assert "tagpipe train scipy-docs" in out.partition("The verdict on scipy-docs")[2]
    assert rows["gca+ifl"] > max(rows["raw"], 80)
    assert "answers to the audit" in out and "What to try next" in out
    assert out.splitlines()[-1].split() == ["tagpipe", "review", str(tmp_path / "user-cache/tagpipe/demo-project")]
    assert list((tmp_path / "user-cache" / "tagpipe").rglob("*.safetensors"))
    assert not list((tmp_path / "work").iterdir())


def test_an_installed_copy_finds_its_prompts_and_page(installed, folder, tiny, tmp_path):
    options = ["--models", tiny(), "--prompt", "topic", "--methods", "ppr", "--seeds", "1", "--out", "out", "--json"]
    result = json.loads(installed("compare", folder, *options))
    assert "main topic" in result["cells"][0]["runs"][0]["features"][0]["template"]
    assert (tmp_path / "work" / "out" / "report.html").exists()
