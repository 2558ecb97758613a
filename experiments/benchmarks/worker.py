"""The worker process of a benchmark. It imports only the standard library, as peers run it too."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any


def parse_options() -> dict[str, Any]:
    return json.loads(sys.argv[1])


def serve_requests(
    train: Callable, evaluate_result: Callable, initialize: Callable[[int], Any] = int
) -> None:
    """For each seed on stdin, prints the seconds of `train`, the step count and the score.

    `train` receives `initialize(seed)`, which is timed only in the first round. `evaluate_result`
    maps the result of `train` to (step count, score).
    """
    for round_index, line in enumerate(sys.stdin):
        request_time = time.perf_counter()
        initial_state = initialize(int(line))
        start_time = time.perf_counter() if round_index else request_time
        result = train(initial_state)
        seconds = time.perf_counter() - start_time
        print(seconds, *map(float, evaluate_result(result)), flush=True)
