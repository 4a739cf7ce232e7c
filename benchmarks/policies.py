"""Policy files for the serving benchmarks. They are barely trained: only their size matters."""

from pathlib import Path

WORK = Path("runs/benchmarks")
SIZES = {  # name: (environment, bins)
    "small": ("HalfCheetah-v5", 9),  # 17-256-256-54
    "humanoid": ("Humanoid-v5", 9),  # 348-256-256-153
}


def policy_file(size: str, seed: int = 0) -> Path:
    path = WORK / f"seed{seed}" / f"{size}.onnx"
    if not path.exists():
        from bdq.export import export
        from bdq.train import train

        env, bins = SIZES[size]
        settings = {"hidden": [256, 256], "bins": bins, "steps": 2_000, "eval_episodes": 0}
        export(train(env, path.with_suffix(""), seed=seed, progress=False, **settings), path)
    return path
