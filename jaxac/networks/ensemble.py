"""Several copies of a network as one."""

import operator
from collections.abc import Iterable
from typing import Any

import jax
from jax import Array

from jaxac.backend.layers import apply_members, map_members
from jaxac.core import Count
from jaxac.networks.base import Network, Weights


class Ensemble(Network):
    """Independent copies of a network, with their outputs side by side."""

    member: Network
    size: Count = 2

    def create(self, key: Array, inputs: int, outputs: int) -> Weights:
        keys = jax.random.split(key, self.size)
        stacked = jax.vmap(lambda key: self.member.create(key, inputs, outputs))(keys)
        return _join_members(
            jax.tree.map(operator.itemgetter(i), stacked) for i in range(self.size)
        )

    def __call__(self, weights: Weights, x: Array) -> Array:
        return apply_members(self.member, list(map(Weights, *weights)), x)

    def calibrate(self, weights: Weights, batch: Array, share: Array, rate: Any = 1) -> Weights:
        return _join_members(
            self.member.calibrate(w, batch, share, rate) for w in map(Weights, *weights)
        )

    def apply_to_batch(
        self, weights: Weights, inputs: Array, row_weights: Array, joint_inputs: Array | None = None
    ) -> Array:
        if type(self.member).apply_to_batch is Network.apply_to_batch:
            return self(weights, inputs)

        def apply_member(member: Weights, x: Array) -> Array:
            return self.member.apply_to_batch(member, x, row_weights, joint_inputs)

        return apply_members(apply_member, list(map(Weights, *weights)), inputs)

    def track_statistics(
        self,
        weights: Weights,
        inputs: Array,
        row_weights: Array,
        joint_inputs: Array | None = None,
        step_count: int = 1,
    ) -> Weights:
        if type(self.member).track_statistics is Network.track_statistics:
            return weights

        def track_member(member: Weights, x: Array) -> Weights:
            return self.member.track_statistics(member, x, row_weights, joint_inputs, step_count)

        members = map_members(track_member, list(map(Weights, *weights)), inputs)
        return weights._replace(statistics=tuple(member.statistics for member in members))

    def constrain(self, trainable: Any) -> Any:
        return tuple(map(self.member.constrain, trainable))

    def get_trainable(self, weights: Weights) -> Any:
        return tuple(self.member.get_trainable(w) for w in map(Weights, *weights))

    def start_step(self, weights: Weights, index: Array | int) -> Weights:
        return _join_members(self.member.start_step(w, index) for w in map(Weights, *weights))

    def finish_steps(
        self, weights: Weights, batch: Array, share: Array, rate: Any, step_count: int
    ) -> Weights:
        return _join_members(
            self.member.finish_steps(w, batch, share, rate, step_count)
            for w in map(Weights, *weights)
        )


def _join_members(members: Iterable[Weights]) -> Weights:
    return Weights(*zip(*members, strict=True))
