"""Flax and Equinox models in `networks.Custom`, against NumPy and the libraries' own modes."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxac
from jaxac import Transition, agents, envs, features
from jaxac.fitting import Batch, Learner
from jaxac.networks import Custom

nn, nnx, eqx = map(pytest.importorskip, ("flax.linen", "flax.nnx", "equinox"))
pytestmark = pytest.mark.slow

KEY, ENV, MOMENTUM = jax.random.key(0), envs.Pendulum(max_steps=10), 0.9
INPUTS = np.random.default_rng(0).normal(3, 2, (16, 4)).astype("float32")
ROW_WEIGHTS = (np.arange(16) < 12) / np.float32(12)  # The last four rows are empty slots.


class FlagModel(nn.Module):
    output_size: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=MOMENTUM)(x)
        return nn.Dense(self.output_size)(nn.Dropout(0.5, deterministic=not train)(x))


def make_linen_network(size):
    model = FlagModel(size)
    return Custom(init=model.init, apply=model.apply)


def make_wrapped_linen_network(size):
    """Its layers are fixed in training mode, and `apply` hides the module behind a `jit`."""
    norm = nn.BatchNorm(use_running_average=False, momentum=MOMENTUM)
    model = nn.Sequential([norm, nn.Dropout(0.5, deterministic=False), nn.Dense(size)])
    return Custom(init=model.init, apply=jax.jit(lambda variables, x: model.apply(variables, x)))


def make_nnx_network(size):
    def create_module(key, x):
        rngs = nnx.Rngs(key)
        norm = nnx.BatchNorm(len(x), momentum=MOMENTUM, rngs=rngs)
        dense = nnx.Linear(len(x), size, rngs=rngs)
        return nnx.Sequential(norm, nnx.Dropout(0.5, rngs=rngs), lambda x: x, dense)

    return Custom(init=create_module, apply=lambda module, x: module(x))


def make_equinox_network(size, mode="ema"):
    def create_module(key, x):
        norm = eqx.nn.BatchNorm(len(x), "batch", momentum=MOMENTUM, mode=mode)
        dense, identity = eqx.nn.Linear(len(x), size, key=key), eqx.nn.Lambda(lambda x: x)
        return eqx.nn.make_with_state(eqx.nn.Sequential)([norm, eqx.nn.Dropout(), identity, dense])

    return Custom(init=create_module)


FACTORIES = {
    "linen": make_linen_network,
    "wrapped linen": make_wrapped_linen_network,
    "nnx": make_nnx_network,
    "equinox": make_equinox_network,
    "equinox batch mode": lambda size: make_equinox_network(size, "batch"),
}


def get_statistics(network, weights):
    """Returns the mean and the variance: the floating-point vectors that are not trainable."""
    trainable = set(map(id, jax.tree.leaves(network.get_trainable(weights))))
    return [x for x in jax.tree.leaves(weights.params) if id(x) not in trainable and x.ndim == 1]


def blend_statistics(old_mean, old_variance):
    """Returns the moments of a mixture of the old ones and the rows that have a weight."""
    rows = INPUTS[:12]
    mean = MOMENTUM * old_mean + (1 - MOMENTUM) * rows.mean(0)
    square = MOMENTUM * (old_variance + old_mean**2) + (1 - MOMENTUM) * (rows**2).mean(0)
    return mean, square - mean**2


def fit_once(learner, model, inputs=INPUTS, row_weights=ROW_WEIGHTS, **options):
    """Returns the fitted model, and the outputs that its loss saw."""

    def compute_loss(weights, batch):
        outputs = learner.predict(weights, batch.inputs)
        return batch.average_rows((outputs - 1) ** 2), {"outputs": outputs}

    model, metrics = learner.minimize(model, compute_loss, Batch(inputs, row_weights), **options)
    return model, metrics["outputs"]


@pytest.mark.parametrize("name", FACTORIES)
def test_statistics_follow_weighted_batches_and_dropout_is_only_in_fits(name):
    network = FACTORIES[name](1)
    learner = Learner(network=network, learning_rate=0.0, optimizer=optax.sgd)
    fit_model = jax.jit(lambda model: fit_once(learner, model))
    first, first_outputs = fit_model(learner.init(KEY, 4, 1))
    mean, variance = blend_statistics(0, 1)
    np.testing.assert_allclose(get_statistics(network, first.weights), [mean, variance], rtol=1e-5)

    (kernel,) = (x.ravel() for x in jax.tree.leaves(first.weights.params) if x.ndim == 2)
    at_mean, outputs = network(first.weights, mean), network(first.weights, INPUTS)
    expected = (INPUTS - mean) / np.sqrt(variance + 1e-5) @ kernel + at_mean
    np.testing.assert_allclose(outputs[:, 0], expected, atol=1e-5)

    # In a fit, each output must be that of one of the 16 masks, on the updated statistics.
    masks, mask_indices = 2 * np.indices([2] * 4).reshape(4, -1), []
    fits = (
        (first_outputs, (mean, variance)),
        (fit_model(first)[1], blend_statistics(mean, variance)),
    )
    for fit_outputs, (mean, variance) in fits:
        candidates = (INPUTS - mean) / np.sqrt(variance) * np.array(kernel) @ masks + at_mean
        distances = abs(candidates - fit_outputs)
        assert distances.min(1).max() < 1e-4
        mask_indices.append(distances.argmin(1))
    assert len(np.unique(mask_indices[0])) > 4 and np.mean(np.equal(*mask_indices)) < 0.5


def test_gradients_without_momentum_match_linen_training_mode():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x, train=False):
            for _ in range(2):
                x = nn.tanh(nn.BatchNorm(not train, momentum=0)(nn.Dense(3)(x)))
            return nn.Dense(1)(x)

    def compute_reference_loss(variables):
        outputs, _ = module.apply(variables, INPUTS[:12], train=True, mutable="batch_stats")
        return ((outputs - 1) ** 2).mean()

    module = Model()
    network = Custom(init=module.init, apply=module.apply)
    learner = Learner(network=network, learning_rate=1.0, optimizer=optax.sgd)
    model = jax.jit(lambda: learner.init(KEY, 4, 1))()
    fitted, _ = jax.jit(lambda: fit_once(learner, model))()
    gradients = jax.jit(jax.grad(compute_reference_loss))(model.weights.params)["params"]
    expected = jax.tree.map(np.subtract, model.weights.params["params"], gradients)
    chex.assert_trees_all_close(fitted.weights.params["params"], expected, atol=1e-4)


def test_frozen_layers_and_other_collections_never_change():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            scale = self.variable("constants", "scale", jnp.ones, 4).value
            x = nn.BatchNorm(use_running_average=True)(scale * x)
            return nn.Dense(1)(nn.Dropout(0.5, deterministic=True)(x))

    module = Model()
    network = Custom(init=module.init, apply=module.apply)
    learner = Learner(network=network, learning_rate=0.1, optimizer=optax.adamw)
    model = learner.init(KEY, 4, 1)
    fitted, outputs = jax.jit(lambda: fit_once(learner, model))()
    old, new = model.weights.params, fitted.weights.params
    np.testing.assert_allclose(outputs, module.apply(old, INPUTS), atol=1e-5)
    chex.assert_trees_all_equal(new | {"params": None}, old | {"params": None})
    assert not np.allclose(module.apply(new, INPUTS), outputs)


def test_spectral_normalization_state_is_updated():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x, train=False):
            return nn.SpectralNorm(nn.Dense(3))(x, update_stats=train)

    module = Model()
    learner = Learner(network=Custom(init=module.init, apply=module.apply), learning_rate=0.0)
    model = jax.jit(lambda: learner.init(KEY, 4, 3))()
    fitted, _ = jax.jit(lambda: fit_once(learner, model))()
    _, expected = module.apply(model.weights.params, INPUTS, train=True, mutable="batch_stats")
    chex.assert_trees_all_close(
        fitted.weights.params["batch_stats"], expected["batch_stats"], atol=1e-5
    )


def test_unknown_input_dependent_state_is_refused():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x, train=False):
            mean = self.variable("batch_stats", "mean", jnp.zeros, ())
            if train:
                mean.value = x.mean()
            return x - mean.value

    with pytest.raises(ValueError, match="only through the BatchNorm layers"):
        Custom(init=Model().init, apply=Model().apply).create(KEY, 4, 4)


def test_tied_nnx_layers_stay_tied():
    def create_module(key, x):
        return nnx.Sequential(*[nnx.Linear(4, 4, rngs=nnx.Rngs(key))] * 2)

    learner = Learner(network=Custom(init=create_module), learning_rate=0.1)
    fitted, _ = jax.jit(lambda: fit_once(learner, learner.init(KEY, 4, 4)))()
    first, second = learner.network.get_model(fitted.weights).layers
    np.testing.assert_array_equal(first.kernel[...], second.kernel[...])


def make_agent(family, make_network):
    actor = make_network(1 + (family is agents.SAC))
    options = {
        "actor_network": actor,
        "critic_network": make_network(1),
        "features": features.RBF(per_dimension=2),
        "warmup_steps": 4,
        "buffer_size": 32,
        "batch_size": 8,
        "iterations": 2,
    }
    return family(**{k: v for k, v in options.items() if k in family.field_specs})


@pytest.mark.parametrize(
    "family, name",
    [
        (agents.SAC, "equinox"),
        (agents.DDPG, "nnx"),
        (agents.PublishedDENFAC, "nnx"),
        (agents.PublishedDENFAC, "equinox"),
        (agents.NFAC, "wrapped linen"),
        (agents.CACLA, "linen"),
        (agents.RLSEGAC, "nnx"),
        (agents.INAC, "equinox"),
    ],
)
def test_batched_update_preserves_state_types(family, name):
    agent, keys = make_agent(family, FACTORIES[name]), jax.random.split(KEY)
    step = Transition(jnp.zeros(3), jnp.zeros(1), 1.0, jnp.zeros(3), False, True)
    states = jax.eval_shape(jax.vmap(lambda key: agent.init(key, ENV)), keys)
    updated, _ = jax.eval_shape(jax.vmap(agent.update, (0, 0, None)), keys, states, step)
    assert jax.tree.flatten(updated) == jax.tree.flatten(states)


@pytest.mark.parametrize("family, name", [(agents.DDPG, "equinox"), (agents.RAC, "nnx")])
def test_swept_agent_saves_and_loads(tmp_path, family, name):
    agent, obs = make_agent(family, FACTORIES[name]), jnp.array([0.6, 0.8, 1.0])
    results = jaxac.sweep(agent, ENV, seeds=1, steps=30, keep_states=True, progress=False)
    trained = jaxac.Trained.from_sweep(results.sel(seed=0), like=agent)
    trained.save(tmp_path / "agent.npz")
    loaded = jaxac.Trained.load(tmp_path / "agent.npz", like=agent)
    weights = loaded.state.theta if family is agents.RAC else loaded.state.target_actor
    assert not results["diverged"].any() and get_statistics(agent.actor_network, weights)[0].any()
    np.testing.assert_array_equal(loaded.act(obs), trained.act(obs))
