"""One suite for all agents."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import Box, Transition, agents, envs
from tests.marks import mark_slow_except
from tests.probes import Target

KEY, PENDULUM = jax.random.key(0), envs.Pendulum()
FAMILIES = [getattr(agents, name) for name in agents.__all__]
OFF_POLICY_FAMILIES = agents.DDPG, agents.DENFAC, agents.SAC
# The authors' settings fail these probes, as they fail their own tasks.
LEARNING_FAMILIES = [family for family in FAMILIES if family is not agents.PublishedDENFAC]
# At full size a probe would take a quarter of an hour. The published reward normalisation clips
# values that continue far past a time limit.
SMALL_XQC_OPTIONS = {"hidden": (32, 32), "actor_hidden": (16,), "batch_size": 32}
SMALL_XQC_OPTIONS |= {"warmup_steps": 200, "actor_lr": 2e-3, "critic_lr": 2e-3}
SMALL_XQC_OPTIONS |= {"reward_normalization": "bounded_return_std"}


class Probe(Target):
    """The reward is 1 plus `error_weight` times Target's. `time_weight=1` observes t / 2."""

    max_steps: int = 5
    absorb_after: float = 100.0
    error_weight: float = 0.0
    time_weight: float = 0.0
    observation_space = Box(0, 1)

    def reset(self, key):
        return jnp.int32(0), jnp.array([0.5 - self.time_weight / 2])

    def step(self, key, t, action):
        reward = 1 + self.error_weight * super().step(key, (), action)[2]
        obs = jnp.array([0.5 + self.time_weight * t / 2])
        return t + 1, obs, reward, t + 1 >= self.absorb_after


def train_on_probe(family, env, **options):
    """Trains an agent. The probes differ only in leaves, so they share one compiled program."""
    agent = getattr(family, "make_undiscounted", family)(discount=0.9)
    if isinstance(agent, agents.XQC):
        agent = agent.replace(**SMALL_XQC_OPTIONS)
    if isinstance(agent, agents.DENFAC):
        agent = agent.replace(fit_every=200, critic_lr=1e-3)
    agent = agent.replace(**{k: v for k, v in options.items() if k in agent.field_specs})
    steps = 4000 if isinstance(agent, OFF_POLICY_FAMILIES) else 40_000
    state, metrics = jaxac.train(KEY, agent, env, steps=steps)
    return agent, state, metrics


@pytest.mark.parametrize("family", mark_slow_except(LEARNING_FAMILIES, agents.SEGAC))
class TestProbes:
    def test_truncation_bootstraps(self, family):
        options = {"actor_lr": 0, "temperature": 1e-6, "temperature_lr": 0, "target_rate": 0.1}
        agent, state, _ = train_on_probe(family, Probe(), **options)
        assert float(agent.value(state, jnp.array([0.5]))) == pytest.approx(10, rel=0.03)

    def test_terminal_state_has_zero_value_and_earlier_rewards_are_discounted(self, family):
        options = {"actor_lr": 0, "temperature": 1e-6, "temperature_lr": 0}
        if issubclass(family, agents.DENFAC):  # Near a loss of 0, Adam has occasional spikes.
            options |= {"critic_lr": 3e-4}
        agent, state, _ = train_on_probe(family, Probe(absorb_after=2, time_weight=1), **options)
        values = [agent.value(state, jnp.array([obs])) for obs in (0, 0.5)]
        np.testing.assert_allclose(values, [1.9, 1], atol=0.04)

    def test_learns_optimum_within_asymmetric_bounds(self, family):
        env, options = Probe(error_weight=1, absorb_after=1), {}
        if "features" in family.field_specs:
            options = {"policy": family().policy.replace(std=0.3)}
        if issubclass(family, agents.SEGAC):
            options |= {"actor_lr": 5e-4, "critic_lr": 0.005}
        if issubclass(family, agents.INAC):  # Its default suits the puddles' large rewards.
            options |= {"actor_lr": 3e-4}
        if issubclass(family, agents.CACLA):  # Online steps must be small for the mean to converge.
            options = {"actor_lr": family().actor_lr / 20}
        if issubclass(family, agents.NFAC):  # Its batch is one episode.
            env, options = Probe(error_weight=1, absorb_after=200, max_steps=200), {"discount": 0}
        agent, state, _ = train_on_probe(family, env, **options)
        action = env.action_space.from_unit(agent.mean_action(state, jnp.array([0.5])))
        np.testing.assert_array_less(abs(action - np.array([8, 0])), [0.6, 0.03])

    def test_divergence_is_flagged_and_new_values_compile_nothing(self, family, compilations):
        assert not train_on_probe(family, Probe())[2]["diverged"]
        compilations.clear()
        metrics = train_on_probe(family, Probe(error_weight=1), actor_lr=3e38, critic_lr=3e38)[2]
        assert not compilations
        assert metrics["diverged"]


class TestContract:
    @pytest.mark.parametrize("family", mark_slow_except(FAMILIES, agents.SEGAC, agents.SAC))
    def test_action_dimensions_get_independent_noise(self, family):
        agent, obs = family(), jnp.array([0.5])
        state = agent.init(KEY, Probe())
        if "warmup_steps" in agent.field_specs:
            state = state._replace(steps=state.steps + agent.warmup_steps)
        noise = agent.noise(KEY, state, (5000,))
        actions = jax.vmap(agent.explore, (-1, None, None))(noise, state, agent.encode(state, obs))
        assert actions.std(0).min() > 0.04 and abs(np.corrcoef(actions.T)[0, 1]) < 0.05

    @pytest.mark.parametrize("family", mark_slow_except(FAMILIES, agents.SEGAC, agents.TD3))
    def test_lowers_for_accelerators_without_host_calls_or_key_reuse(self, family):
        def train_agent(key):
            return jaxac.train(key, family(), PENDULUM, episodes=2, eval_every=1)

        with jax.debug_key_reuse(True):
            export = jax.export.export(jax.jit(jax.vmap(train_agent)), platforms=["cuda", "tpu"])
            assert "callback" not in export(jax.random.split(jax.random.key(1), 3)).mlir_module()

    @pytest.mark.parametrize("family", FAMILIES)
    def test_update_preserves_state_types(self, family):
        agent, obs = family(), jnp.zeros(3)
        state = jax.eval_shape(agent.init, KEY, PENDULUM)
        step = Transition(obs, jnp.zeros(1), 1.0, obs, False, True)
        updated, _ = jax.eval_shape(agent.update, KEY, state, step)
        assert jax.tree.flatten(updated) == jax.tree.flatten(state)

    @pytest.mark.parametrize("family", FAMILIES)
    def test_invalid_options_are_rejected(self, family):
        for name, value in ("discount", 1.5), ("actor_lr", -1), ("actr_lr", 1):
            with pytest.raises((TypeError, ValueError), match=name):
                family(**{name: value})


@pytest.mark.slow
@pytest.mark.parametrize("family", [f for f in LEARNING_FAMILIES if "hidden" in f.field_specs])
def test_defaults_learn_pendulum(family):
    """A zero action scores about -1200, and a good policy about -150."""
    steps, min_return = (
        (10_000, -200) if issubclass(family, OFF_POLICY_FAMILIES) else (300_000, -300)
    )
    options = {"steps": steps, "eval_every": steps // 10, "eval_episodes": 50, "progress": False}
    # At full size, XQC would take half an hour on a CPU.
    sizes = {"hidden": (64, 64), "actor_hidden": (64, 64), "batch_size": 64}
    agent = family(**sizes) if family is agents.XQC else family()
    scores = jaxac.sweep(agent, PENDULUM, seeds=1, **options)["eval_return"]
    assert scores[:, -5:].max("step").min() > min_return
