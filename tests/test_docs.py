"""The snippets of the README and the manual, run as they are written but with small budgets."""

import re
import shlex
import shutil
import tomllib
from contextlib import ExitStack
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from bdq.cli import main
from bdq.export import export
from bdq.serve.process import ServerProcess
from bdq.train.config import resolve
from bdq.train.sweep.plan import read_trials
from examples.plant.plant import write_log
from helpers import quick_train

ROOT = Path(__file__).parent.parent
MANUAL = "training", "environments", "logs", "export", "serving", "robots", "reproduction"
PAGES = ["README.md", *(f"docs/{page}.md" for page in MANUAL)]
SMALLER = {
    r"--(seconds|steps) \d+": "--steps 1200",
    r"(train --dataset \S+)": r"\1 --steps 5",
    r"(train --config train.toml)": r"\1 --steps 1200",
    r"(eval .* --config train.toml)": r"\1 --episodes 1",
    r"steps=[\d_]+": "steps=1200",
    r"--episodes \d+": "--episodes 2",
    r"timeout=[\d.]+": "timeout=10",
    # Rendering needs a process of its own, which test_views.py gives it.
    r" --video \S+": "",
}


@pytest.fixture(scope="module")
def hopper(folder):
    run = quick_train("Hopper-v5", folder / "hopper")
    return run.path, export(run, folder / "hopper.onnx")


def readers_own_names():
    """What the snippets leave to the reader: a short episode of Hopper."""
    env = gymnasium.make("Hopper-v5")
    observations = np.array([env.reset(seed=seed)[0] for seed in range(3)])
    return {
        "observation": observations[0],
        "observations": observations,
        "actions": np.zeros((2, 3), np.float32),
        "rewards": [1.0, 1.0],
        "terminations": [False, True],
        "truncations": [False, False],
        "observation_space": env.observation_space,
        "action_space": env.action_space,
    }


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.parametrize("page", PAGES)
def test_a_pages_snippets_run_in_order(page, hopper, socket_address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setattr("bdq.cli.log_to_stderr", lambda: None)
    text = (ROOT / page).read_text()
    for pattern, smaller in SMALLER.items():
        text = re.sub(pattern, smaller, text)
    shutil.copy(hopper[1], "policy.onnx")
    if "log.csv" in text:
        write_log("log.csv", batches=2)
    if "quadruped" in text:
        monkeypatch.syspath_prepend(ROOT / "examples/quadruped")
        shutil.copy(ROOT / "examples/quadruped/train.toml", ".")
    if "--out runs/hopper " not in text:
        shutil.copytree(hopper[0], "runs/hopper")
    addresses = {"unix:/tmp/policy.sock": socket_address}
    blocks = re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)
    assert blocks
    with ExitStack() as servers:
        for language, code in blocks:
            if language == "python":
                for written, ours in addresses.items():
                    code = code.replace(written, ours)
                exec(code, readers_own_names())
            elif language == "toml" and "seeds" in tomllib.loads(code):
                Path("sweep.toml").write_text(code)
                assert read_trials(Path("sweep.toml"))
            elif language == "toml":
                resolve(tomllib.loads(code))
            for line in re.findall(r"^bdq (.*)", code.replace("\\\n", ""), re.MULTILINE):
                words = [addresses.get(word, word) for word in shlex.split(line, comments=True)]
                if words[0] != "serve":
                    assert main(words) == 0, line
                elif "--listen" in words:
                    servers.enter_context(ServerProcess(words[1], listen=words[-1]))
                else:  # on a free port, and not the default one
                    server = servers.enter_context(ServerProcess(words[1]))
                    addresses["127.0.0.1:50051"] = server.address


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
