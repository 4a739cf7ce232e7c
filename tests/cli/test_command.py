import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from gymnasium import spaces

from bdq.cli import COMMANDS, main
from bdq.cli.inspect import _layout_lines
from bdq.serve.process import ServerProcess
from helpers import bdq_command, spec_of


@pytest.fixture
def run_main(capsys, monkeypatch):
    monkeypatch.setattr("bdq.cli.log_to_stderr", lambda: None)

    def run(*arguments):
        try:
            code = main([os.fspath(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run


def test_a_run_its_file_and_its_server_give_the_same_returns(tmp_path, run_main):
    run, path = tmp_path / "run é", tmp_path / "new folder" / "hopper.onnx"
    flags = "--steps", "1.5e3", "--hidden", "16", "--bins", "3", "5", "4", "--no-layer-norm"
    assert run_main("train", "Hopper-v5", "--out", run, *flags)[:2] == (0, f"{run}\n")
    exported = bdq_command("export", run, "--out", path)
    assert (exported.returncode, exported.stdout, exported.stderr) == (0, f"{path}\n", "")

    def returns(source, seed="3", episodes="3"):
        flags = "--env", "Hopper-v5", "--episodes", episodes, "--seed", seed, "--json"
        return json.loads(run_main("eval", source, *flags)[1])["returns"]

    with ServerProcess(path) as server:
        remote = f"grpc://{server.address}"
        assert returns(remote) == returns(path) == returns(run)
        assert run_main("inspect", remote, "--json") == run_main("inspect", path, "--json")
        assert run_main("health", server.address)[:2] == (0, "SERVING\n")
    assert run_main("health", server.address)[0] == 1
    assert returns(path)[2:] == returns(path, "5", "1")
    assert re.search(r"2  foot_joint  -1 to 1  4 bins", run_main("inspect", run)[1])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("trian", "did you mean 'train'"),
        ("train Hopper-v5 --out r --step 5", "did you mean '--steps'"),
        ("train Hopper-v5 --out r --steps -5", "steps = '-5'"),
        ("train Hoper-v5 --out r", "Hopper"),
        ("train --env Mine-v0 --out r", "write module:Id"),
        ("train Hopper-v5 --out r --lr 1", "see `bdq train --help`"),
        ("train Hopper-v5 --out r --hidden 8,8", "separate values with spaces"),
        ("train Hopper-v5 --out r --env-args {a:1}", "double quotes"),
        ("train nowhere:Env-v0 --out r", "nowhere"),
        ("train Hopper-v5 --env Ant-v5 --out r", "not both Hopper-v5 and Ant-v5"),
        ("train --out r", "no environment"),
        ("train Hopper-v5 --out r --config none.toml", "cannot read none.toml"),
        ("resume r", "not a run folder"),
        ("export . --out p.onnx", "not a run folder"),
        ("serve", "'models' is required"),
        ("serve none.onnx --listen 127.0.0.1:0", "cannot load none.onnx"),
        ("serve FILE --listen 50051", "not an address"),
        ("serve . --listen 127.0.0.1:0", "`bdq export`"),
        ("eval FILE", "--env"),
        ("eval 127.0.0.1:1 --env Hopper-v5", "grpc://"),
        ("eval FILE --env toys:Copy-v0 --record unversioned", "such as hopper-v0"),
        ("eval FILE --env Hopper-v5", "does not fit the policy: observation"),
        ("eval FILE --env Hopper-v5 --episodes 0", "above 0"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(
    run_main, copy_file, tmp_path, monkeypatch, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    code, out, err = run_main(*(copy_file if a == "FILE" else a for a in arguments.split()))
    assert (code > 0, out, err.count("\n")) == (True, "", 1)
    assert cause in err
    assert not list(tmp_path.iterdir())


def test_eval_does_not_silently_drop_the_runs_environment_arguments(run_main, tmp_path):
    flags = "--steps", "50", "--env-args", '{"pay": 0}'
    run_main("train", "toys:Copy-v0", "--out", tmp_path, *flags)
    assert "--config" in run_main("eval", tmp_path, "--env", "toys:Copy-v0")[2]
    out = run_main("eval", tmp_path, "--config", tmp_path / "config.toml", "--json")[1]
    assert json.loads(out)["returns"] == [0] * 10
    flags = "--env-args", '{"pay": 3}', "--delay", "1", "--noise", "0.01", "--json"
    summary = json.loads(run_main("eval", tmp_path, "--env", "toys:Copy-v0", *flags)[1])
    assert any(summary["returns"])
    assert summary.keys() >= {"terminated", "action_jump_p99", "chatter"}


def test_an_environment_in_this_folder_is_found_and_cannot_print_into_the_results(
    tmp_path, copy_file
):
    (tmp_path / "mine.py").write_text("import toys\nprint('hello')\n")
    script = Path(sys.executable).with_name("bdq")  # `python -m` would find the file by itself
    command = [script, "eval", copy_file, "--env", "mine:Copy-v0", "--json"]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path))["mean_return"] > 4


def test_help_imports_nothing_heavy():
    script = f"""
import contextlib, sys
from bdq.cli import main
for name in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
print({{"torch", "onnxruntime", "mujoco"}} & set(sys.modules))
"""
    out = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert out.count("usage: bdq") == len(COMMANDS)
    assert out.endswith("set()\n")


def test_inspect_does_not_call_a_discrete_branch_without_bins_continuous():
    actions = spaces.Tuple([spaces.Box(-1, 1, (1,)), spaces.Discrete(3)])
    *_, box, discrete = _layout_lines(replace(spec_of(spaces.Box(-1, 1, (1,)), actions), bins=None))
    assert box.endswith("continuous")
    assert discrete.endswith("whole numbers")


def test_inspecting_a_run_needs_no_torch(copy_run):
    script = "import sys, bdq.cli; bdq.cli.main(sys.argv[1:]); print('torch' in sys.modules)"
    out = subprocess.check_output([sys.executable, "-c", script, "inspect", copy_run], text=True)
    assert "toys:Copy-v0" in out
    assert out.endswith("False\n")


def test_the_demo_drives_a_simulator_through_a_server(tmp_path):
    result = bdq_command("demo", "--seconds", "3", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert re.match(
        r"return over gRPC +\d+.*\nrandom policy +\d+\nround trip +\d+ us", result.stdout
    )
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
