"""The built wheel, in environments of its own, away from the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = "bdq", "train", "export", "serve", "protos"


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)


def uv(*arguments, cwd):
    result = run(sys.executable, "-m", "uv", *arguments, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_each_install_has_what_it_needs_and_no_more(tmp_path, copy_file, server):
    source = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, symlinks=True)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    uv("build", "--wheel", "--out-dir", tmp_path, cwd=source)
    (wheel,) = tmp_path.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    assert {name.split("/")[0] for name in packed} == {"bdq"}
    for folder in FOLDERS[1:]:
        assert {f"bdq/{f.relative_to(ROOT)}" for f in (ROOT / folder).rglob("*.py")} <= packed

    uv("venv", "--python", sys.executable, "env", cwd=tmp_path)
    bdq = tmp_path / "env/bin/bdq"

    def install(target):
        pins = "--constraint", ROOT / "constraints.txt"
        uv("pip", "install", "--python", "env", *pins, target, cwd=tmp_path)
        installed = uv("pip", "freeze", "--python", "env", cwd=tmp_path)
        return {line.split("==")[0] for line in installed.split()}

    def complaint(*arguments):
        (line,) = run(bdq, *arguments, cwd=tmp_path).stderr.splitlines()
        return line

    assert not install(wheel) & {"grpcio", "onnxruntime", "torch", "gymnasium"}
    assert run(bdq, "health", server.address, cwd=tmp_path).stdout == "SERVING\n"
    assert "observation" in run(bdq, "inspect", f"grpc://{server.address}", cwd=tmp_path).stdout
    assert "'serve' extra" in complaint("serve", copy_file)
    assert "'train' extra" in complaint("train", "Hopper-v5", "--out", "run")

    assert not install(f"{wheel}[serve]") & {"torch", "gymnasium", "mujoco", "onnx"}
    assert "'train' extra" in complaint("export", "run", "--out", "p.onnx")
    command = [bdq, "serve", copy_file, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        health = run(bdq, "health", process.stdout.readline().strip(), cwd=tmp_path)
        process.terminate()
    assert (health.stdout, process.returncode) == ("SERVING\n", 0)
