"""Each peer gets its own virtual environment under .peers/. None is a dependency of bdq."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

FOLDER = Path(__file__).parent / "peers"  # code that runs inside those environments
ENVPOOL = "envpool==1.2.7"
SERVERS_PYTHON = "python3.12"  # the newest that Triton's wheel and MLServer support


def as_ours(*packages: str) -> list[str]:
    return [f"{package}=={version(package).split('+')[0]}" for package in packages]


def requirements(name: str) -> list[str]:
    simulator = [*as_ours("torch", "gymnasium", "mujoco"), "imageio"]
    return {
        "triton": ["nvidia-pytriton==0.7.0", *as_ours("onnxruntime")],
        "mlserver": ["mlserver==1.7.1", *as_ours("onnxruntime")],
        "sb3": ["stable-baselines3", "sbx-rl", ENVPOOL, *simulator],
        "ppo": ["stable-baselines3", ENVPOOL, *simulator],
        # Gymnasium-Robotics fails on recent MuJoCo, so bdq itself runs in this environment too.
        "fetch": [
            *("gymnasium-robotics==1.4.2", "mujoco==3.8.0", "sb3-contrib", *as_ours("torch")),
            *("--editable", f"{FOLDER.parents[1]}[train]"),
        ],
        "d3rlpy": ["d3rlpy==2.8.1", *as_ours("torch")],
        "tianshou": ["tianshou", *simulator],
    }[name]


def peer_environment(name: str) -> Path:
    root = Path(".peers", name).absolute()
    if not (root / "installed").exists():
        python = SERVERS_PYTHON if name in ("triton", "mlserver") else sys.executable
        subprocess.run([python, "-m", "venv", root], check=True)
        # An old pip cannot resolve MLServer's requirements.
        for arguments in [["--upgrade", "pip"], requirements(name)]:
            subprocess.run([root / "bin/pip", "install", "--quiet", *arguments], check=True)
        (root / "installed").touch()
    return root
