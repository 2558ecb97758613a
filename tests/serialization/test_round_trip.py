"""Whatever saves loads as it was, and nothing else loads."""

import functools
import json
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxac
from jaxac import Box, Trained, agents, envs, features, networks
from jaxac.serialization import files
from jaxac.serialization.settings import decode_setting
from tests.probes import Constant
from tests.sweeps.helpers import run_sweep

KEY, ENV = jax.random.key(0), Constant()
DTYPE_NAMES = "bool int4 int8 uint16 int32 uint32 float8_e5m2 bfloat16 float16 float32 complex64"
DTYPES = [jnp.dtype(name) for name in DTYPE_NAMES.split()]


class Pair(NamedTuple):
    first: Any
    second: Any


class WarmStartAgent(jaxac.Agent):
    """It has no actions, so saving it compiles nothing."""

    initial_state: Any = None

    def init(self, key, env):
        return self.initial_state


def make_array(dtype, shape, seed):
    """Random bits, which include NaN and the extreme values."""
    if dtype in (bool, jnp.int4):
        return np.random.default_rng(seed).integers(-8, 8, shape).astype(dtype)
    content = np.random.default_rng(seed).bytes(dtype.itemsize * int(np.prod(shape)))
    return np.frombuffer(content, dtype).reshape(shape)


def describe_tree(tree):
    def describe_leaf(x):
        if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
            return str(x.dtype), str(jax.random.key_data(x))
        return str(x.dtype), x.shape, str(np.asarray(x).tolist())

    return jax.tree.structure(tree), [describe_leaf(x) for x in jax.tree.leaves(tree)]


def make_containers(children):
    return st.one_of(
        st.lists(children, max_size=2),
        st.tuples(children),
        st.builds(Pair, children, children),
        st.dictionaries(st.sampled_from(["a", "b/c", "é"]), children, max_size=2),
    )


SHAPES = st.sampled_from([(), (0, 2), (3,), (2, 1)])
LEAVES = st.one_of(
    st.builds(make_array, st.sampled_from(DTYPES), SHAPES, st.integers(0, 99)),
    st.sampled_from([np.float32([np.inf, -np.inf, np.nan]), jax.random.key(7), None]),
)


def reject_constant(name):
    raise AssertionError(f"{name} is not JSON")


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@settings(max_examples=15)
@given(state=make_containers(st.recursive(LEAVES, make_containers, max_leaves=6)))
def test_any_pytree_round_trips_as_state_and_as_field(tmp_path_factory, state):
    path = tmp_path_factory.mktemp("round_trip") / "agent.npz"
    Trained(WarmStartAgent(initial_state=state), state, ENV).save(path)
    json.loads(np.load(path)["state_spec"].tobytes(), parse_constant=reject_constant)
    like = WarmStartAgent(initial_state=jax.tree.map(lambda _: 0.0, state))
    loaded = Trained.load(path, like=like)
    assert describe_tree(loaded.state) == describe_tree(state)
    assert describe_tree(loaded.agent.initial_state) == describe_tree(state)


def test_state_keeps_dtype_that_differs_from_initial_state(tmp_path):
    agent, state = WarmStartAgent(initial_state=np.float32([0])), np.asarray([1.5], jnp.bfloat16)
    Trained(agent, state, ENV).save(tmp_path / "agent")
    assert describe_tree(Trained.load(tmp_path / "agent", like=agent).state) == describe_tree(state)


class UnboundedEnv(Constant):
    observation_space = Box([-np.inf, 0], [np.inf, np.inf])


def rewrite_as_earlier_release(path, **replacements):
    """Those files have no probes and no checksum, and their JSON may contain `Infinity`."""
    arrays = {k: x for k, x in np.load(path).items() if not k.startswith("state_probe")}
    spec = arrays["state_spec"].tobytes().replace(b'"-inf"', b"-Infinity")
    arrays["state_spec"] = np.frombuffer(spec.replace(b'"inf"', b"Infinity"), np.uint8)
    np.savez(path, **arrays | replacements)


def test_infinite_bounds_and_raw_bfloat16_load_from_earlier_files(tmp_path):
    state, path = {"x": np.asarray([1.5, 3e30], jnp.bfloat16)}, tmp_path / "agent.npz"
    agent = WarmStartAgent(initial_state=jax.tree.map(np.zeros_like, state))
    Trained(agent, state, UnboundedEnv()).save(path)
    for _ in range(2):
        loaded = Trained.load(path, like=agent)
        assert loaded.env.observation_space.low.tolist() == [-np.inf, 0]
        assert describe_tree(loaded.state) == describe_tree(state)
        rewrite_as_earlier_release(path, **{"state.x": state["x"]})
    assert b"-Infinity" in path.read_bytes()
    assert decode_setting([1, {"array": [2]}], Pair(0, 0)) == Pair(1, np.array([2]))


def test_every_damaged_byte_and_truncation_is_detected(tmp_path):
    agent, path = WarmStartAgent(initial_state=np.float32([1, 2])), tmp_path / "agent"
    Trained(agent, agent.initial_state, ENV).save(path)
    content = path.read_bytes()
    for index, byte in enumerate(content):
        replaced = (content[:index] + bytes([x]) + content[index + 1 :] for x in (byte ^ 1, 0))
        for damaged in {*replaced, content[:index]} - {content, content[:-40]}:  # Both are intact.
            with pytest.raises(ValueError, match="checksum"):
                files.decode_archive(damaged)
    path.write_bytes(content.replace(agent.initial_state.tobytes(), bytes(8)))
    with pytest.raises(ValueError, match="is damaged"):
        Trained.load(path, like=agent)


class EnvDependentAgent(WarmStartAgent):
    def init(self, key, env):
        return np.zeros(env.absorb_after, np.float32)


def test_agent_whose_init_reads_env_fields_loads_with_env(tmp_path):
    agent, env, path = EnvDependentAgent(), Constant(absorb_after=2), tmp_path / "agent"
    Trained(agent, np.float32([3, 4]), env).save(path)
    with pytest.raises(ValueError, match="pass env="):
        Trained.load(path, like=agent)
    assert Trained.load(path, like=agent, env=env).state.tolist() == [3, 4]


class NetworkAgent(jaxac.Agent):
    """A fixed network, with a state that also holds every dtype, a key and an empty array."""

    network: networks.Network

    def init(self, key, env):
        counters = {dtype.name: jnp.zeros(2, dtype) for dtype in DTYPES}
        return self.network.create(key, 1, 1), counters, key, jnp.zeros(0)

    def mean_action(self, state, obs):
        return self.network(state[0], obs)

    def explore(self, key, state, obs):
        return jnp.zeros(1)

    def learn(self, key, state, step):
        counters = {k: jnp.full(2, 3 + 1j if k == "complex64" else 3, k) for k in state[1]}
        return (state[0], counters, key, state[3]), {}


@functools.cache
def make_network(width=4, depth=1, activation=jnp.tanh):
    def init(key, x):
        return [jnp.linspace(-1, 2, width)] * depth

    def apply(params, x):
        return sum(activation(layer * x).sum(keepdims=True) for layer in params)

    return networks.Custom(init=init, apply=apply)


OTHER_NETWORKS = [
    ({"width": 3}, r"params.0 has shape \(4,\) in the trained state, and has shape \(3,\)"),
    ({"width": 5}, r"params.0 has shape \(4,\) in the trained state, and has shape \(5,\)"),
    ({"depth": 2}, r"params.1 is absent in the trained state"),
    ({"activation": jnp.sin}, "computes another mean_action"),
]


@pytest.mark.parametrize("options, message", OTHER_NETWORKS)
def test_like_with_another_network_is_rejected(tmp_path, options, message):
    agent, path = NetworkAgent(network=make_network()), tmp_path / "agent.npz"
    Trained(agent, agent.init(KEY, ENV), ENV).save(path)
    like = NetworkAgent(network=make_network(**options))
    with pytest.raises(ValueError, match=message):
        Trained.load(path, like=like)
    if "activation" in options:
        assert Trained.load(path, like=like, check_outputs=False).agent == like
    rewrite_as_earlier_release(path)
    assert Trained.load(path, like=agent).agent == agent


@pytest.mark.slow
def test_sweep_keeps_every_dtype_and_rejects_another_network(tmp_path, step_counter):
    agent = NetworkAgent(network=make_network())
    named_agents = {"small": agent, "large": NetworkAgent(network=make_network(6, 2))}
    options = {"seeds": 1, "steps": 70, "keep_states": True, "out": tmp_path}
    step_counter.limit = 40
    with pytest.raises(KeyboardInterrupt):
        run_sweep(named_agents, ENV, checkpoint_seconds=1e-9, **options)
    step_counter.limit = np.inf
    run_sweep(named_agents, ENV, **options)
    assert step_counter.count == 2 * 70

    results = jaxac.load(tmp_path).isel(seed=0)
    loaded = Trained.from_sweep(results.sel(agent="small"), like=agent)
    expected, _ = jaxac.train(KEY, agent, ENV, steps=70)
    assert describe_tree(loaded.state) == describe_tree(expected)
    for network_options, message in OTHER_NETWORKS:
        like = NetworkAgent(network=make_network(**network_options))
        with pytest.raises(ValueError, match=message):
            Trained.from_sweep(results.sel(agent="small"), like=like)
    with pytest.raises(ValueError, match=r"params.1 has shape \(6,\) in the trained state"):
        Trained.from_sweep(results.sel(agent="large"), like=NetworkAgent(network=make_network(6)))


def make_critic(activation):
    return networks.Custom(
        init=lambda key, x: jnp.ones((1, 1)), apply=lambda w, x: activation(w @ x)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "family, name, saved, other, message",
    [
        (agents.CACLA, "critic_network", make_critic(jnp.tanh), make_critic(jnp.sin), "value"),
        (
            agents.CACLA,
            "optimizer",
            functools.partial(optax.adam, b1=0.5),
            functools.partial(optax.adam, b1=0.8),
            "optimizer",
        ),
        (agents.RAC, "actor_schedule", lambda t: 1 / (t + 1), lambda t: 1.0, "actor_schedule"),
    ],
)
def test_like_with_another_function_is_rejected(tmp_path, family, name, saved, other, message):
    agent, path = family(**{name: saved}), tmp_path / "agent"
    Trained(agent, agent.init(KEY, ENV), ENV).save(path)
    assert Trained.load(path, like=agent).agent == agent
    with pytest.raises(ValueError, match=f"computes another {message}"):
        Trained.load(path, like=family(**{name: other}))


@pytest.mark.slow
def test_diverged_agent_gives_no_nan_action():
    agent, env = agents.SEGAC(critic_lr=1e9), envs.PuddleWorld(max_steps=60)
    run = run_sweep(agent, env, seeds=1, episodes=5, keep_states=True).sel(seed=0)
    with pytest.raises(ValueError, match="the selected run diverged by step"):
        Trained.from_sweep(run)
    state = agent.init(KEY, env)
    with pytest.raises(ValueError, match="is NaN: the agent has diverged"):
        Trained(agent, state._replace(theta=state.theta * np.nan), env).act([0.2, 0.4])


def test_repr_is_brief():
    trained = Trained(agents.RAC(features=features.RBF()), Pair(np.float32([0] * 500), None), ENV)
    assert repr(trained) == "Trained(agent=RAC(...), state=<Pair of 2.00kB>, env=Constant(...))"
