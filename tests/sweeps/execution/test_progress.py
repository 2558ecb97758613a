import io
import sys

import pytest

from jaxac.sweeps.execution.progress import show_progress


@pytest.mark.parametrize("stream_type", ["terminal", "notebook", "log"])
def test_progress_uses_carriage_returns_only_on_interactive_streams(stream_type, monkeypatch):
    members = {"isatty": lambda self: stream_type == "terminal"}
    members["__module__"] = "ipykernel.iostream" if stream_type == "notebook" else "io"
    monkeypatch.setattr(sys, "stderr", stream := type("Stream", (io.StringIO,), members)())
    with show_progress(100, True) as report_progress:
        for _ in range(1000):
            report_progress(0.1001)
    text = stream.getvalue()
    assert "100/100 runs" in text and ("\r" in text) == (stream_type != "log")
    assert text.count("\n") == (2 if stream_type == "log" else 1)
