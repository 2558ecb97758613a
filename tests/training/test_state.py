import chex
import jax
import pytest

import jaxac
from jaxac import agents, envs
from jaxac.backend.low_rank import apply_deferred_updates
from jaxac.training.state import Keys, Setup, start_run
from tests.probes import Counter, DiagnosticAgent, Recorder

KEY = jax.random.key(0)


@pytest.mark.parametrize("family", [agents.SEGAC, agents.RLSEGAC, agents.RAC, agents.INAC])
def test_linear_trace_is_stored_outside_learner(family):
    setup = Setup(agent=family(), env=envs.PuddleWorld())
    run = jax.eval_shape(start_run, Keys.from_key(KEY), setup)
    assert run.learner.trace is None and run.agent_memory.keys() == {"trace"}
    assert run.agent_memory["trace"].shape == (3, 100)
    expected = jax.eval_shape(setup.agent.init, KEY, setup.env)
    actual = jax.eval_shape(apply_deferred_updates, run.agent_state)
    chex.assert_trees_all_equal_shapes_and_dtypes(actual, expected)


@pytest.mark.parametrize(
    "base, name", [(DiagnosticAgent, "action_summ"), (Recorder, "trace")], ids=["typo", "tuple"]
)
def test_unknown_per_environment_field_is_rejected(base, name):
    agent = type("CustomAgent", (base,), {"per_environment_fields": (name,)})()
    with pytest.raises(ValueError, match=rf"CustomAgent.per_environment_fields .* \['{name}'\]"):
        jaxac.train(KEY, agent, Counter(), steps=1)


def test_subclass_can_wrap_a_state_with_per_environment_fields():
    class Wrapped(agents.RAC):
        def init(self, key, env):
            return {"inner": super().init(key, env)}

        def encode(self, state, obs):
            return super().encode(state["inner"], obs)

    setup = Setup(agent=Wrapped(), env=envs.PuddleWorld())
    run = jax.eval_shape(lambda: start_run(Keys.from_key(jax.random.key(0)), setup))
    assert run.agent_memory == {} and run.agent_state["inner"].trace.shape == (3, 100)
