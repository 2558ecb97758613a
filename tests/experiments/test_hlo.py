import jax
import jax.numpy as jnp
import pytest
from jax import lax

from experiments.benchmarks import hlo

# An outer loop of unknown length holds a scan of 8 iterations. Each takes two steps, of which the
# first has its marker duplicated in a second fusion.
MODULE = """HloModule example

%step (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  ROOT %marker = f32[4]{0} round-nearest-afz(%a)
}

%step_and_negate (a: f32[4], b: f32[4]) -> (f32[4], f32[4]) {
  %a = f32[4]{0} parameter(0)
  %b = f32[4]{0} parameter(1)
  %marker = f32[4]{0} round-nearest-afz(%a)
  %negated = f32[4]{0} negate(%b)
  ROOT %both = (f32[4]{0}, f32[4]{0}) tuple(%marker, %negated)
}

%wrapped_copy (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  ROOT %copy = f32[4]{0} copy(%a)
}

%small_branch (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  ROOT %copy = f32[4]{0} copy(%a)
}

%large_branch (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  %matrix = f32[4,50]{1,0} custom-call(%a), custom_call_target="__cublas$gemm"
  %view = f32[200]{0} bitcast(%matrix)
  ROOT %result = f32[4]{0} custom-call(%view, %matrix), custom_call_target="__cublas$gemm"
}

%condition (a: f32[4]) -> pred[] {
  %a = f32[4]{0} parameter(0)
  ROOT %result = pred[] custom-call(%a), custom_call_target="compare"
}

%inner_body (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  ROOT %negated = f32[4]{0} negate(%a)
}

%scan_body (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  %flag = pred[] constant(true)
  %pair = (f32[4]{0}, /*index=1*/f32[4]{0}) fusion(%a, %a), kind=kLoop, calls=%step_and_negate
  %first = f32[4]{0} get-tuple-element(%pair), index=0
  %other = f32[4]{0} get-tuple-element(%pair), index=1
  %duplicate = f32[4]{0} fusion(%other), kind=kLoop, calls=%step
  %second = f32[4]{0} fusion(%duplicate), kind=kLoop, calls=%step
  %copied = f32[4]{0} fusion(%second), kind=kLoop, calls=%wrapped_copy
  %chosen = f32[4]{0} conditional(%flag, %a, %a), branch_computations={%small_branch, %large_branch}
  %fixed = f32[4]{0} while(%chosen), condition=%condition, body=%inner_body, TRIPS3
  ROOT %dynamic = f32[4]{0} while(%fixed), condition=%condition, body=%inner_body
}

%outer_body (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  %copy = f32[4]{0} copy(%a)
  %called = f32[4]{0} call(%copy), to_apply=%large_branch
  ROOT %scan = f32[4]{0} while(%called), condition=%condition, body=%scan_body, TRIPS8
}

ENTRY %main (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  %copy = f32[4]{0} copy(%a)
  ROOT %outer = f32[4]{0} while(%copy), condition=%condition, body=%outer_body
}
"""
for trips in "3", "8":
    MODULE = MODULE.replace(
        f"TRIPS{trips}", f'backend_config={{"known_trip_count":{{"n":"{trips}"}}}}'
    )


def test_hand_written_module_has_known_counts():
    (loop,) = hlo.Module(MODULE, large_size=200).list_step_loops()
    assert loop.step_count == 16
    assert {name: 2 * count for name, count in loop.per_step.items()} == {
        "steps": 2,
        "kernels": 3 + 2 + 3 + 2,  # The steps, the branch, the fixed loop and the dynamic loop.
        "copies": 1,
        "conditionals": 1,
        "static_loops": 1,
        "dynamic_loops": 1,
        "large_reads": 400,
        "large_writes": 200,
    }
    assert +loop.outer == {"kernels": 3, "copies": 1, "large_reads": 400, "large_writes": 200}


def test_module_without_marker_is_rejected():
    with pytest.raises(ValueError, match="no loop has the operation"):
        hlo.Module(MODULE.replace("round-nearest-afz", "exp2")).list_step_loops()


def test_unknown_syntax_is_rejected():
    with pytest.raises(ValueError, match=r"cannot parse .*%negated"):
        hlo.Module(MODULE.replace("negate(%a)", "negate %a"))


def take_step(x):
    y = lax.round(x)
    return y + jnp.cos(y).sum()


def list_step_loops(function):
    text = jax.jit(function).lower(jnp.ones(4096)).compile().as_text()
    return hlo.Module(text).list_step_loops()


@pytest.mark.parametrize("unroll", [1, 2, 4])
def test_step_count_is_independent_of_unrolling(unroll):
    (loop,) = list_step_loops(
        lambda x: lax.fori_loop(0, 12, lambda _, x: take_step(x), x, unroll=unroll)
    )
    assert loop.step_count == 12


def test_nested_scans_are_one_loop_and_phases_are_separate():
    def run_period(_, x):
        x = lax.fori_loop(0, 4, lambda _, x: take_step(x), x)
        return x / x.sum()

    def run_phases(x):
        x = lax.fori_loop(0, 7, lambda _, x: take_step(x), x)
        return lax.while_loop(lambda x: x[0] < 9, lambda x: lax.fori_loop(0, 5, run_period, x), x)

    warmup, training = list_step_loops(run_phases)
    assert (warmup.step_count, training.step_count) == (7, 20)
    assert training.per_step["static_loops"] == 1 / 4
