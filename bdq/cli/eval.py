import json
import os
import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

import numpy as np

from bdq.errors import ConfigError
from bdq.train.config import Config
from bdq.train.config.defaults import TABLE

from .arguments import (
    Output,
    Parser,
    add_settings,
    given_settings,
    json_value,
    natural,
    positive,
    share,
)
from .sources import add_source, open_source

EPISODES = 10
FOR_A_LOG = TABLE | {"action_bounds"}
FOR_A_SIMULATOR = "env", "env_args", "config", "episodes", "delay", "noise", "video", "record"


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--env", help="a Gymnasium id, or module:Id")
    parser.add_argument(
        "--env-args", type=json_value, metavar="JSON", help="over those of --config"
    )
    parser.add_argument("--config", metavar="FILE.toml", help="the environment's settings")
    parser.add_argument("--episodes", type=positive, help=f"[{EPISODES}]")
    parser.add_argument("--seed", type=natural, default=0, help="episode i uses seed + i [0]")
    parser.add_argument(
        "--delay",
        type=natural,
        default=0,
        metavar="STEPS",
        help="apply each action this many steps late",
    )
    parser.add_argument(
        "--noise",
        type=share,
        default=0.0,
        metavar="SHARE",
        help="Gaussian noise on each observed float, as a share of its range in training",
    )
    parser.add_argument("--video", type=Path, metavar="FILE", help="an .mp4 or .gif to write")
    parser.add_argument("--record", metavar="MINARI_ID", help="a Minari dataset to write")
    parser.add_argument(
        "--dataset", metavar="LOG", help="in place of --env: a table, a recording or a Minari id"
    )
    add_settings(parser, Config, skip=Config.model_fields.keys() - FOR_A_LOG)
    add_source(parser)


def run(arguments: Namespace, output: Output) -> None:
    unread = FOR_A_SIMULATOR if arguments.dataset else sorted(FOR_A_LOG)
    if given := [f"--{name.replace('_', '-')}" for name in unread if vars(arguments).get(name)]:
        how = "with" if arguments.dataset else "without"
        raise ConfigError(f"{', '.join(given)} would be ignored {how} --dataset")
    (_on_a_log if arguments.dataset else _on_a_simulator)(arguments, output)


def _on_a_log(arguments: Namespace, output: Output) -> None:
    from bdq.train.sources.logs.evidence import evaluate_on_log

    settings = given_settings(arguments, Config)
    config = Config.parse({name: settings[name] for name in settings.keys() - FOR_A_SIMULATOR})
    with open_source(arguments) as actor:
        evidence = evaluate_on_log(actor, config)
    if arguments.json:
        output(json.dumps({**asdict(evidence), "digest": actor.digest}))
        return
    output(f"action error      {evidence.action_error:.2%} of the range")
    if (logged := evidence.logged_return) is not None:
        output(f"logged return     {logged:.5g}, {evidence.episodes} episodes")
    if logged is None or not evidence.estimated_return_interval:
        output(f"estimated return  none: {evidence.unsupported}")
        return
    low, high = evidence.estimated_return_interval
    verdict = (
        "better than" if low > logged else "worse than" if high < logged else "not clearly unlike"
    )
    output(
        f"estimated return  {evidence.estimated_return:.5g}, from {low:.5g} to {high:.5g}: "
        f"{verdict} the log"
    )


def _on_a_simulator(arguments: Namespace, output: Output) -> None:
    if arguments.video and sys.platform == "linux" and not os.getenv("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "egl")  # read when mujoco is imported
    from bdq.train.config.file import read_settings
    from bdq.train.evaluate import evaluate_on

    stored = read_settings(Path(arguments.config)) if arguments.config else {}
    named = {"env": arguments.env, "dataset": None} if arguments.env else {}
    config = Config.parse(stored | named)
    if arguments.env_args is not None:
        given = Config.parse({"env_args": arguments.env_args}).env_args
        config = config.model_copy(update={"env_args": config.env_args | given})
    if not config.env:
        raise ConfigError("name the environment with --env, or a log with --dataset")
    with open_source(arguments) as actor:
        origin = actor.spec.provenance
        described = arguments.config or arguments.env_args is not None
        if origin["env_customised"] and origin["env"] == config.env and not described:
            raise ConfigError(
                "the policy was trained with env_args, wrappers or max_episode_steps, and would "
                "meet another task without them: add --config RUN/config.toml"
            )
        result = evaluate_on(
            actor,
            config,
            arguments.episodes or EPISODES,
            arguments.seed,
            arguments.video,
            arguments.record,
            arguments.delay,
            arguments.noise,
        )
    std, latency = float(np.std(result.returns)), float(np.median(result.act_seconds) * 1e6)
    if arguments.json:
        summary = {
            "returns": result.returns,
            "mean_return": result.mean_return,
            "std_return": std,
            "lengths": result.lengths,
            "action_jump": result.mean_jump,
            "action_jump_p99": result.p99_jump,
            "chatter": result.chatter,
            "terminated": result.terminated,
            **({} if result.success_rate is None else {"success_rate": result.success_rate}),
            "act_microseconds": latency,
            "digest": actor.digest,
        }
        output(json.dumps(summary))
    else:
        output(
            f"return       {result.mean_return:.5g} +- {std:.3g}, {len(result.returns)} episodes"
        )
        if result.success_rate is not None:
            output(f"success      {result.success_rate:.0%}")
        output(f"terminated   {result.terminated} before the time limit")
        output(f"action jump  {result.mean_jump:.1%} of the range, {result.p99_jump:.1%} at p99")
        output(f"chatter      {result.chatter:.1%} of the power is over a fifth of the step rate")
        output(f"action time  {latency:.0f} us median")
