import contextlib
import shlex
from unittest import mock

import optax
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxac
from jaxac import agents, fitting, policies
from jaxac.cli import main, numbers, parsing


def parse_command(text):
    """Returns the arguments with which the command calls `sweep`."""
    with mock.patch.object(jaxac, "sweep") as sweep:
        result = CliRunner().invoke(main, ["sweep", "--dry-run", *shlex.split(text)])
    assert result.exit_code == 0, result.output
    return sweep.call_args


@pytest.mark.parametrize(
    "arguments, grid",
    [
        ("actor-lr=0.1, 0.2 std = 1,", {"actor_lr": [0.1, 0.2], "std": [1]}),
        ("policy.std=[1,2] gradient=Natural", {"policy.std": [1, 2], "gradient": ["natural"]}),
        ("policy=gaussian flag=False", {"policy": [policies.Gaussian()], "flag": [False]}),
        ("hidden=(8,8),(4,),(2),()", {"hidden": [(8, 8), (4,), (2,), ()]}),
        ("actor-hidden=8x8,[4, 2],none", {"actor_hidden": [(8, 8), (4, 2), None]}),
        ("hidden=64X64,8×8,4-4,2 x 2", {"hidden": [(64, 64), (8, 8), (4, 4), (2, 2)]}),
        ("optimizer=SGD,clipped-adam", {"optimizer": [optax.sgd, fitting.clipped_adam]}),
        ("activation=ReLU,LeakyReLU,GELU", {"activation": ["relu", "leaky_relu", "gelu"]}),
        ("normalization=None init_std=none", {"normalization": ["none"], "init_std": [None]}),
        ("Buffer_Size=50k,1M,10^3", {"buffer_size": [50_000, 10**6, 1000]}),
        ("standardize=yes,0,std=2", {"standardize": [True, False], "std": [2]}),
        ("failure_reward=−100,-1e-3", {"failure_reward": [-100, -0.001]}),
    ],
)
def test_parse_grid_accepts_syntax_variants(arguments, grid):
    assert parsing.parse_grid(arguments.split()) == grid


@pytest.mark.parametrize(
    "text, seeds",
    [
        ("3", 3),
        ("1k", 1000),
        ("3,", [3]),
        ("[3]", [3]),
        ("1,5-7", [1, 5, 6, 7]),
        ("1 2; 5 – 6", [1, 2, 5, 6]),
        ("42,123", [42, 123]),
        ("[1,500]", [1, 500]),
    ],
)
def test_parse_seeds_accepts_count_list_and_range(text, seeds):
    assert parsing.parse_seeds(text) == seeds


@pytest.mark.parametrize(
    "text, at", [("5k", 5000), ("last", None), ("1k-2k", slice(1000, 2000)), ("9-", slice(9, None))]
)
def test_parse_time_selection_accepts_number_and_range(text, at):
    assert parsing.parse_time_selection(text) == at


@pytest.mark.parametrize(
    "command",
    [
        "segac,stac pendulum actor_lr=0.1,0.2 learn_std=true --steps 50000 --seeds 1,2",
        "segac, stac pendulum --actor-lr 0.1, 0.2 --learn-std --steps 50k --seeds 1, 2",
        "--actor_lr=0.1,0.2 segac , stac pendulum --learn-std yes --Steps 50,000 --seeds 1-2",
        "'segac, stac' Pendulum actor-lr=.1, 2e-1 learn_std=1 steps=5e4 —seeds=1..2",
    ],
)
def test_equivalent_commands_request_same_sweep(command):
    (named_agents, _, grid), options = parse_command(f"{command} --checkpoint_seconds 2m")
    assert named_agents == {"segac": agents.SEGAC(), "stac": agents.STAC()}
    assert grid == {"actor_lr": [0.1, 0.2], "learn_std": [True]}
    assert [options[name] for name in ("steps", "seeds", "checkpoint_seconds")] == [
        5e4,
        [1, 2],
        120,
    ]


SEPARATORS = st.sampled_from([",", ", ", " , "])


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1),
    st.sampled_from(["actor_lr=", "actor-lr = ", "--actor-lr=", "--Actor_LR="]),
    SEPARATORS,
)
def test_axis_round_trips(values, prefix, separator):
    command = f"segac pendulum {prefix}{separator.join(map(repr, values))} --steps 1"
    assert parse_command(command).args[2] == {"actor_lr": values}


@given(st.lists(st.tuples(st.integers(0, 2**32), st.integers(0, 3)), min_size=1), SEPARATORS)
def test_seed_list_round_trips(ranges, separator):
    items = [f"{first}-{first + extra}" if extra else str(first) for first, extra in ranges]
    expected = [first + i for first, extra in ranges for i in range(extra + 1)]
    assert parsing.parse_seeds(f"[{separator.join(items)}]") == expected


@given(st.integers(1, 2 * 10**6))
def test_count_notations_agree(thousands):
    count = 1000 * thousands
    texts = f"{count}", f"{count:,}", f"{count:_}", f"{thousands}k", f"{thousands / 1000}M"
    assert {numbers.parse_count("--steps", text) for text in texts} == {count}


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"019.,-:_ ()[]{}xke=", "inf", "nan", "10^"]), max_size=6))
def test_parsers_raise_only_input_errors(tokens):
    text = "".join(tokens)
    for name in "std", "max_steps", "hidden", "activation", "policy":
        with contextlib.suppress(ValueError, ModuleNotFoundError):  # x:k is a `module:name`.
            parsing.parse_grid([f"{name}={text}"])
    with contextlib.suppress(ValueError):
        parsing.parse_time_selection(text)
    with contextlib.suppress(ValueError):
        parsing.parse_seeds(text)
