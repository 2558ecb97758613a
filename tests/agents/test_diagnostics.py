"""Each diagnostic of the built-in agents, against NumPy or the change of the weights."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import jaxac
from jaxac import Transition, agents, envs, features
from tests.marks import mark_slow_except

KEY, ENV = jax.random.key(0), envs.PuddleWorld(max_steps=4)
OBS, NEXT_OBS, ACTION = np.array([0.3, 0.6]), np.array([0.4, 0.5]), np.array([0.5, -0.25])
REWARD, REWARD_SCALE, LEARNING_RATE = 6.0, 0.5, 0.125

LINEAR_NAMES = {"critic_loss", "saturated_fraction", "state_value", "td_error"}
NEURAL_NAMES = LINEAR_NAMES | {"actor_loss", "actor_gradient_norm", "critic_gradient_norm"}
Q_NAMES = NEURAL_NAMES - {"state_value"} | {"q_value"}
NAMES = {
    agents.SAC: Q_NAMES | {"entropy", "policy_std", "temperature"},
    (agents.DENFAC, agents.DDPG): Q_NAMES,
    (agents.CACLA, agents.NFAC): NEURAL_NAMES,
    jaxac.Agent: LINEAR_NAMES,
}


@pytest.mark.parametrize(
    "name", mark_slow_except(["RAC", "RLSEGAC", "DENFAC", "TD3", "SAC", "CACLA", "NFAC"])
)
def test_train_returns_documented_diagnostics(name):
    agent = getattr(agents, name)()
    _, metrics = jax.eval_shape(lambda: jaxac.train(KEY, agent, ENV, episodes=1))
    expected = next(names for family, names in NAMES.items() if isinstance(agent, family))
    assert metrics.keys() == expected | {
        "episode_length",
        "episode_return",
        "diverged",
        "total_steps",
    }


@pytest.mark.parametrize(
    "family",
    mark_slow_except([agents.SEGAC, agents.RLSEGAC, agents.RAC, agents.INAC], agents.SEGAC),
)
def test_linear_diagnostics_match_numpy(family):
    agent = family(features=features.RBF(per_dimension=2), discount=0.9, learn_std=True)
    state, random = agent.init(KEY, ENV), np.random.default_rng(0)
    v, theta = random.normal(size=4), random.normal(size=state.theta.shape)
    state = state._replace(xi=state.xi.at[0].set(v), theta=jnp.asarray(theta))
    _, diagnostics = agent.update(
        KEY, state, Transition(OBS, ACTION, REWARD, NEXT_OBS, False, False)
    )
    phi, next_phi = (np.asarray(agent.encode(state, x)) for x in (OBS, NEXT_OBS))
    td_error = REWARD + 0.9 * v @ next_phi - v @ phi  # w is 0, and so is the advantage.
    std = agent.policy.std * 2 ** np.tanh(theta[2:] @ phi / 2)
    expected = {"state_value": v @ phi, "td_error": td_error, "critic_loss": td_error**2 / 2}
    assert jax.tree.map(float, diagnostics) == pytest.approx(
        expected | {"policy_std": std.mean()}, rel=1e-5
    )


def apply_mlp(params, x):
    (matrix, bias), (output_matrix, output_bias) = jax.device_get(params)
    return np.tanh(x @ matrix + bias) @ output_matrix + output_bias


def update_once(family, **options):
    """Takes one SGD step of each network on one terminal transition, so y is the scaled reward."""
    defaults = {"hidden": (4,), "actor_hidden": None, "activation": "tanh", "standardize": False}
    defaults |= {"optimizer": optax.sgd, "actor_lr": LEARNING_RATE, "critic_lr": LEARNING_RATE}
    defaults |= {"normalization": "none", "reward_scale": REWARD_SCALE, "warmup_steps": 0}
    defaults |= {"iterations": 1, "critic_steps": 1, "actor_steps": 1, "policy_delay": 1}
    defaults |= {"buffer_size": 2, "batch_size": 3, "temperature": 0.25}
    agent = family(**{k: x for k, x in defaults.items() if k in family.field_specs} | options)
    old = jax.jit(family.init)(agent, KEY, ENV)
    return old, *agent.update(KEY, old, Transition(OBS, ACTION, REWARD, NEXT_OBS, True, False))


@pytest.mark.parametrize(
    "family",
    mark_slow_except(
        [agents.TD3, agents.SAC, agents.DENFAC, agents.CACLA, agents.NFAC], agents.CACLA
    ),
)
def test_neural_diagnostics_match_numpy_and_weight_changes(family):
    old, new, diagnostics = update_once(family)
    has_q, params = hasattr(family, "q"), old.critic.weights.params
    members = params if "critics" in family.field_specs else [params]
    outputs = np.array([apply_mlp(x, np.r_[OBS, ACTION] if has_q else OBS) for x in members])
    errors = REWARD_SCALE * REWARD - outputs
    expected = {"td_error": errors.mean(), "critic_loss": (errors**2).sum() / 2}
    expected["q_value" if has_q else "state_value"] = outputs.mean() / REWARD_SCALE
    for name in "actor", "critic":
        before, after = (ravel_pytree(getattr(x, name).weights.params)[0] for x in (old, new))
        expected[f"{name}_gradient_norm"] = np.linalg.norm(after - before) / LEARNING_RATE
        assert expected[f"{name}_gradient_norm"] > 0.01
    if family is agents.SAC:
        std = np.exp(apply_mlp(old.actor.weights.params, OBS)[2:])
        expected |= {"temperature": 0.25, "policy_std": std.mean()}
    assert {name: float(diagnostics[name]) for name in expected} == pytest.approx(
        expected, rel=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("family", [agents.DDPG, agents.SAC, agents.DENFAC])
def test_cloning_term_matches_td3_bc(family):
    """The term adds weight·|Q|·mean (μ - a)² to the loss, with no gradient through |Q|."""
    options = {"critics": 1} if family is not agents.DENFAC else {}
    if family is agents.SAC:  # Its action is then its mean.
        options["policy"] = family().policy.replace(min_std=1e-7, max_std=1e-7)
    old, plain, plain_diagnostics = update_once(family, cloning_weight=0.0, **options)
    _, new, diagnostics = update_once(family, cloning_weight=0.4, **options)

    def compute_error(params):
        (matrix, bias), (output_matrix, output_bias) = params
        mean = jnp.tanh(jnp.tanh(OBS @ matrix + bias) @ output_matrix + output_bias)[:2]
        return ((mean - ACTION) ** 2).mean(), mean

    (error, mean), gradient = jax.value_and_grad(compute_error, has_aux=True)(
        old.actor.weights.params
    )
    critic = new.critic.weights.params
    q = apply_mlp(critic if family is agents.DENFAC else critic[0], np.r_[OBS, mean]).item()
    assert diagnostics["cloning_loss"] == pytest.approx(float(error), rel=1e-5)
    term = diagnostics["actor_loss"] - plain_diagnostics["actor_loss"]
    assert term == pytest.approx(0.4 * abs(q) * float(error), rel=1e-3)
    change = np.subtract(*(ravel_pytree(x.actor.weights.params)[0] for x in (plain, new)))
    expected = LEARNING_RATE * 0.4 * abs(q) * ravel_pytree(gradient)[0]
    np.testing.assert_allclose(change, expected, atol=1e-6)
