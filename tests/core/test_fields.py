from collections.abc import Callable
from typing import Annotated, Final, Literal, NewType, Optional

import jax
import pytest

from jaxac.core import Count, Fraction, Positive, Range, Struct

type Probability = Fraction
type NestedProbability = Probability
type OptionalProbability = Probability | None
type QuotedProbability = "Probability"
type Size = Count
type Several[T] = tuple[T, ...]
type Tree = int | tuple[Tree, ...]
type Activation = Literal["relu", "tanh"] | Callable[[float], float]


def make_struct(annotation, value):
    namespace = {"__annotations__": {"option": annotation}, "__module__": __name__}
    return type("Settings", (Struct,), namespace)(option=value)


@pytest.mark.parametrize(
    "annotation, valid, invalid, is_static",
    [
        (Probability, 0.5, 1.5, False),
        (NestedProbability, 0.5, "0.5", False),
        (OptionalProbability, 0.5, 1.5, False),
        (Optional[OptionalProbability], 0.5, 1.5, False),  # noqa: UP045
        (QuotedProbability, 0.5, 1.5, False),
        ("NestedProbability | None", 0.5, 1.5, False),
        (NewType("Rate", Probability), 0.5, 1.5, False),
        (Final[Probability], 0.5, 1.5, False),
        (Annotated[Probability, Range(0.25)], 0.5, 0.1, False),
        (Annotated[Probability, Range(0.25)], 0.5, 1.5, False),
        (Annotated[float | None, Range(0, 1)], 0.5, 1.5, False),
        (Count | Positive, 2.0, -1, False),
        (Size, 3, 0, True),
        (Size | None, None, 2**31, True),
        (Several[Size], (1, 2), (1, 0), True),
        (tuple[Size, str], (1, "a"), (1,), True),
        (tuple[str, ...], ("ab",), "ab", True),
        (Tree, (1, (2,)), (1, (2.5,)), True),
        (Activation, "tanh", "tan", True),
        (Activation | None, jax.nn.gelu, 3, True),
        (str | Callable, abs, None, True),
    ],
)
def test_field_is_checked_through_aliases_and_unions(annotation, valid, invalid, is_static):
    struct = make_struct(annotation, valid)
    assert struct.option == valid and type(struct.option) is type(valid)
    assert jax.tree.leaves(struct) == ([] if is_static else [valid])
    with pytest.raises((TypeError, ValueError), match="Settings's option must be"):
        make_struct(annotation, invalid)


def test_union_error_lists_every_alternative():
    with pytest.raises(ValueError, match="must be 'relu' or 'tanh', or a function, not 'tan'"):
        make_struct(Activation, "tan")
