"""rejax's TD3 or SAC on gymnax's Pendulum, with the settings that jaxac runs."""

import jax
from rejax_algorithms import create_algorithm
from worker import parse_options, serve_requests

algorithm = create_algorithm(**parse_options())
without_evaluation = algorithm.replace(eval_callback=lambda *_: ())
train = jax.jit(lambda key: vars(without_evaluation.train(key)[0]))


@jax.jit
def evaluate_policy(state: dict) -> jax.Array:
    train_state = type("State", (), state)
    return algorithm.eval_callback(algorithm, train_state, jax.random.PRNGKey(0))[1].mean()


serve_requests(
    lambda seed: jax.block_until_ready(train(jax.random.PRNGKey(seed))),
    lambda state: (algorithm.total_timesteps, evaluate_policy(state)),
)
