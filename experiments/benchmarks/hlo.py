"""Counts the launches per environment step in the text of a compiled XLA module."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

MARKER_OPCODE = "round-nearest-afz"
"""Each step must apply this operation to the previous step's state, and nothing else may use it.

Name scopes cannot mark a step, since a pass that re-evaluates a jaxpr drops them.
"""

_WITHOUT_LAUNCH = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_WITHOUT_LAUNCH |= {"add-dependency", "opt-barrier", "async-done", "copy-done", "partition-id"}
_INSTRUCTION = re.compile(r"\s+(ROOT )?%(\S+) = (.+?) ([a-z][a-z0-9-]*)\((.*?)\)(?:, (.*))?")
_CALLEES = re.compile(r"\b(?:calls|to_apply|body|\w+_computations?)=(\{.*?\}|%[\w.-]+)")
_NAME = re.compile(r"%([\w.-]+)")


class Instruction(NamedTuple):
    name: str
    shape: str
    opcode: str
    arguments: str
    attributes: str

    @property
    def operands(self) -> list[str]:
        return _NAME.findall(self.arguments)

    @property
    def callees(self) -> list[str]:
        """The computations that it runs, except for a loop's condition."""
        return _NAME.findall(" ".join(_CALLEES.findall(self.attributes)))

    @property
    def trip_count(self) -> int | None:
        match = re.search(r'"known_trip_count":\{"n":"(\d+)"', self.attributes)
        return int(match[1]) if match else None


class StepLoop(NamedTuple):
    per_step: Counter
    outer: Counter
    """The counts for one iteration of each enclosing loop, without the loops that step."""
    step_count: int
    """The steps in all iterations, or in one if the trip count is not known."""


class Module:
    """`large_reads` and `large_writes` count the elements of arrays of `large_size` or more."""

    def __init__(self, text: str, large_size: float = math.inf) -> None:
        self._large_size = large_size
        self._computations: dict[str, dict[str, Instruction]] = {}
        self._roots: dict[str, str] = {}
        for header in re.finditer(r"^(ENTRY )?%(\S+) .*\{\n((?:.*\n)*?)\}", text, re.MULTILINE):
            instructions = self._computations[header[2]] = {}
            if header[1]:
                self._entry = header[2]
            for line in header[3].splitlines():
                if match := _INSTRUCTION.fullmatch(line):
                    instructions[match[2]] = Instruction(*match.groups("")[1:])
                    if match[1]:
                        self._roots[header[2]] = match[2]
                elif re.match(r"\s+(ROOT )?%", line):
                    raise ValueError(f"cannot parse the HLO instruction {line[:200]!r}")

    def list_step_loops(self) -> list[StepLoop]:
        """Returns the innermost loops that step, each merged with fixed-length loops around it."""
        loops = list(self._find_step_loops(self._entry, None))
        if not loops:
            raise ValueError(f"no loop has the operation {MARKER_OPCODE!r}, which marks a step")
        return loops

    def count_launches(self, computation: str, skips_steps: bool = False) -> Counter:
        """Counts one execution, in which each conditional takes the branch with the most kernels.

        A loop counts by its trip count, or once if that is not known. `skips_steps` omits the loops
        that step.
        """
        instructions, counts = self._computations[computation], Counter()
        counts["steps"] = self._count_own_steps(computation)
        for instruction in instructions.values():
            if instruction.opcode == "while":
                if not (skips_steps and self._has_steps(instruction)):
                    counts.update(self._count_loop(instruction))
            elif instruction.opcode in ("conditional", "call"):
                branches = (self.count_launches(x, skips_steps) for x in instruction.callees)
                counts.update(max(branches, key=lambda x: (x["steps"], x["kernels"])))
                counts["conditionals"] += instruction.opcode == "conditional"
            elif instruction.opcode not in _WITHOUT_LAUNCH:
                counts["copies" if self._is_copy(instruction) else "kernels"] += 1
                shapes = " ".join(instructions[x].shape for x in set(instruction.operands))
                counts["large_reads"] += self._count_large_elements(shapes)
                counts["large_writes"] += self._count_large_elements(instruction.shape)
        return counts

    def _count_loop(self, loop: Instruction) -> Counter:
        counts = self._count_iteration(loop)
        counts = Counter({name: x * (loop.trip_count or 1) for name, x in counts.items()})
        counts["dynamic_loops" if loop.trip_count is None else "static_loops"] += 1
        return counts

    def _count_iteration(self, loop: Instruction, skips_steps: bool = False) -> Counter:
        counts = self.count_launches(loop.callees[0], skips_steps)
        if loop.trip_count is None:  # Otherwise the host counts, and skips the condition.
            (condition,) = re.findall(r"\bcondition=%([\w.-]+)", loop.attributes)
            counts.update(self.count_launches(condition))
        return counts

    def _find_step_loops(self, computation: str, outer: Counter | None) -> Iterator[StepLoop]:
        for instruction in self._list_stepping_calls(computation):
            if instruction.opcode != "while":
                for callee in instruction.callees:
                    yield from self._find_step_loops(callee, outer)
            elif self._is_step_loop(instruction):
                counts = self._count_iteration(instruction)
                yield StepLoop(
                    Counter({name: count / counts["steps"] for name, count in counts.items()}),
                    outer or Counter(),
                    counts["steps"] * (instruction.trip_count or 1),
                )
            else:
                counts = self._count_iteration(instruction, skips_steps=True)
                yield from self._find_step_loops(instruction.callees[0], counts + Counter(outer))

    def _is_step_loop(self, loop: Instruction) -> bool:
        nested = [x for x in self._walk(loop) if x.opcode == "while" and self._has_steps(x)][1:]
        has_branches = any(
            x.opcode == "conditional" and self._has_steps(x) for x in self._walk(loop)
        )
        return not nested or (not has_branches and all(x.trip_count for x in (loop, *nested)))

    def _list_stepping_calls(self, computation: str) -> list[Instruction]:
        instructions = self._computations[computation].values()
        control_flow = (x for x in instructions if x.opcode in ("while", "conditional", "call"))
        return [x for x in control_flow if self._has_steps(x)]

    def _walk(self, instruction: Instruction) -> Iterator[Instruction]:
        yield instruction
        for callee in instruction.callees:
            for child in self._computations[callee].values():
                yield from self._walk(child)

    def _has_steps(self, instruction: Instruction) -> bool:
        return any(x.opcode == MARKER_OPCODE for x in self._walk(instruction))

    def _is_copy(self, instruction: Instruction) -> bool:
        opcodes = {x.opcode for x in self._walk(instruction)} - _WITHOUT_LAUNCH
        return opcodes - {"fusion", "async-start"} in ({"copy"}, {"copy-start"})

    def _count_large_elements(self, shapes: str) -> int:
        dimensions = re.findall(r"\w\[([\d,]+)\]", shapes)
        sizes = (math.prod(map(int, x.split(","))) for x in dimensions)
        return sum(size for size in sizes if size >= self._large_size)

    def _count_own_steps(self, computation: str) -> int:
        """Returns the longest chain of markers, since fusion may duplicate a step's marker."""
        return max(map(_get_max_depth, self._compute_depths(computation, []).values()))

    def _compute_depths(self, computation: str, arguments: list[Any]) -> dict[str, Any]:
        """Returns the length of the chain of markers up to each value, or a list for a tuple."""
        depths: dict[str, Any] = {}
        for name, instruction in self._computations[computation].items():
            inputs = [depths[x] for x in instruction.operands]
            if instruction.opcode == "parameter" and arguments:
                depths[name] = arguments[int(instruction.arguments)]
            elif instruction.opcode == "tuple":
                depths[name] = inputs
            elif instruction.opcode == "get-tuple-element" and isinstance(inputs[0], list):
                depths[name] = inputs[0][int(re.findall(r"index=(\d+)", instruction.attributes)[0])]
            elif instruction.opcode == "fusion":
                (callee,) = instruction.callees
                depths[name] = self._compute_depths(callee, inputs)[self._roots[callee]]
            else:
                depths[name] = _get_max_depth(inputs) + (instruction.opcode == MARKER_OPCODE)
        return depths


def _get_max_depth(depths: Any) -> int:
    return max(map(_get_max_depth, depths), default=0) if isinstance(depths, list) else depths
