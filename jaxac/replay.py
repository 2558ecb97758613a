"""A first-in, first-out buffer of records."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxac.backend import batching, packing
from jaxac.core import Range
from jaxac.core.fields import check_value

__all__ = ["Buffer"]

SIZE_RATIO, MIN_BATCH_SIZE = 4, 64
"""`Buffer.whole` compiles for batches that shrink by this factor, down to about this size."""
_Capacity = Annotated[int, Range(1, 2**31 - 2)]  # Row indices have 32 bits.


class Buffer(NamedTuple):
    """The latest records, each a pytree of arrays or random keys, which it stores exactly.

    >>> buffer = Buffer.empty(jnp.zeros(()), capacity=2)
    >>> for record in 1.0, 2.0, 3.0:
    ...     buffer = buffer.add(record)
    >>> buffer.latest(2)[0].tolist()
    [3.0, 2.0]
    """

    rows: batching.Scratch
    """One flat row per record, and a spare at the cursor, which is the only row ever written."""
    cursor: Array
    size: Array
    example: Any

    @classmethod
    def empty(cls, example: Any, capacity: int) -> "Buffer":
        """Returns a buffer for records with the shapes and types of `example`."""
        capacity = check_value("capacity", _Capacity, capacity)
        rows = jnp.zeros((capacity + 1, packing.count_elements(example)))
        return cls(batching.Scratch(rows), jnp.int32(0), jnp.int32(0), example)

    @property
    def capacity(self) -> int:
        """The maximum number of records."""
        return len(self.rows.array) - 1

    def add(self, record: Any) -> "Buffer":
        """Returns the buffer with `record` as its newest, and without its oldest if it was full."""
        row = packing.pack_record(record, self.example).astype(self.rows.array.dtype)
        return self._replace(
            rows=batching.Scratch(lax.dynamic_update_index_in_dim(*self.rows, row, self.cursor, 0)),
            cursor=(self.cursor + 1) % (self.capacity + 1),
            size=jnp.minimum(self.size + 1, self.capacity),
        )

    def replace_records(self, records: Any) -> "Buffer":
        """Returns the buffer with only the newest of a batch of records, which ends with those."""
        rows = jax.vmap(lambda record: packing.pack_record(record, self.example))(records)
        count = min(len(rows), self.capacity)
        array = self.rows.array.at[:count].set(rows[len(rows) - count :])
        return Buffer(batching.Scratch(array), jnp.int32(count), jnp.int32(count), self.example)

    def clear(self) -> "Buffer":
        """Returns the buffer without any record."""
        return self._replace(size=jnp.zeros_like(self.size))

    def sample(self, key: Array, count: int) -> Any:
        """Returns a batch drawn uniformly, with replacement."""
        return self.pick(jax.random.bits(key, (count,), jnp.uint32))

    def pick(self, bits: Array) -> Any:
        """Returns a record for each random uint32. The bias is at most size / 2³²."""
        return self.read_records(self.pick_ages(bits))

    def pick_ages(self, bits: Array) -> Array:
        """Returns the ages of the records that `pick` returns."""
        return (bits % self.size.astype(jnp.uint32)).astype(jnp.int32)

    def latest(self, count: int) -> tuple[Any, Array]:
        """Returns a batch of the newest records, and each row's weight in a mean over them.

        Where there are fewer than `count`, the oldest is repeated, with a weight of 0.
        """
        age = jnp.arange(count, dtype=jnp.int32)
        row_weights = (age < self.size) / jnp.clip(self.size, 1, count).astype(float)
        return self.read_records(jnp.minimum(age, self.size - 1)), row_weights

    def whole[T](self, function: Callable[[Any, Array], T]) -> T:
        """Returns `function(batch, row_weights)` of all records, whose count sets the cost."""
        counts = [self.capacity]
        while counts[0] >= SIZE_RATIO * MIN_BATCH_SIZE:
            counts.insert(0, -(-counts[0] // SIZE_RATIO))
        branches = [lambda count=count: function(*self.latest(count)) for count in counts]
        return lax.switch(
            (batching.reduce_batch_max(self.size) > jnp.array(counts)).sum(), branches
        )

    def read_records(self, age: Array) -> Any:
        """Returns a record for each `age` in [0, size). The newest has an age of 0."""
        index = self.cursor - 1 - age
        index = jnp.where(index < 0, index + self.capacity + 1, index)
        rows = self.rows.array.at[index].get(mode="promise_in_bounds")
        return jax.vmap(lambda row: packing.unpack_record(row, self.example))(rows)


def is_buffer(x: Any) -> bool:
    return isinstance(x, Buffer)
