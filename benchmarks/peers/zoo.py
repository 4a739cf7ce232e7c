"""RL Baselines3 Zoo's tuned settings for PPO, from its hyperparams/ppo.yml.

Each is for one environment. The Zoo gives the library's defaults for Ant.
"""

PPO = {
    "Hopper-v5": (32, 0.999, 9.80828e-05, 0.00229519, 0.2, 5, 0.99, 0.7, 0.835671),
    "Walker2d-v5": (32, 0.99, 5.05041e-05, 0.000585045, 0.1, 20, 0.95, 1, 0.871923),
    "HalfCheetah-v5": (64, 0.98, 2.0633e-05, 0.000401762, 0.1, 20, 0.92, 0.8, 0.58096),
    "Humanoid-v5": (256, 0.95, 3.56987e-05, 0.00238306, 0.3, 5, 0.9, 2, 0.431892),
}
COLUMNS = ["batch_size", "gamma", "learning_rate", "ent_coef", "clip_range", "n_epochs"]
COLUMNS += ["gae_lambda", "max_grad_norm", "vf_coef"]


def ppo_settings(env, relu):
    """`relu` is the library's own."""
    if env not in PPO:
        return {}
    network = {"log_std_init": -2, "ortho_init": False, "activation_fn": relu}
    shared = {"n_steps": 512, "policy_kwargs": network | {"net_arch": [256, 256]}}
    return shared | dict(zip(COLUMNS, PPO[env], strict=True))
