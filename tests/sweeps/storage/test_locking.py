import errno
import functools
import shutil
import socket
from unittest import mock

import pytest
import xarray as xr

import jaxac
from jaxac.sweeps.execution.scheduler import Scheduler
from jaxac.sweeps.storage import locking
from tests.sweeps import helpers

run_sweep = functools.partial(helpers.run_sweep, env=helpers.ENV, seeds=2, episodes=13)
AGENT = helpers.AGENT


@pytest.mark.parametrize("error_number", [None, errno.ENOSYS, errno.ENOLCK])
@pytest.mark.filterwarnings("ignore:flock not supported")
def test_second_writer_is_rejected(tmp_path, monkeypatch, error_number):
    if error_number:
        monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(error_number, "no flock")))
    with (
        locking.lock_directory(tmp_path),
        pytest.raises(FileExistsError, match="another sweep is writing"),
    ):
        run_sweep(AGENT, out=tmp_path)
    xr.testing.assert_identical(run_sweep(AGENT, out=tmp_path), jaxac.load(tmp_path))


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_lock_of_a_dead_host_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(errno.ENOSYS, "no flock")))
    with locking.lock_directory(tmp_path):
        content = (tmp_path / ".lock").read_text()
    (tmp_path / ".lock").write_text(content.replace(socket.gethostname(), "node002"))
    with pytest.raises(FileExistsError, match=f"delete {tmp_path / '.lock'}"):
        run_sweep(AGENT, out=tmp_path)


@pytest.mark.parametrize("error_number", [errno.EACCES, errno.EROFS])
def test_read_only_directory_returns_its_finished_runs(tmp_path, monkeypatch, error_number):
    expected = run_sweep(AGENT, out=tmp_path)
    monkeypatch.setattr(locking, "FileLock", mock.Mock(side_effect=OSError(error_number, "denied")))
    xr.testing.assert_identical(run_sweep(AGENT, out=tmp_path), expected)
    with pytest.raises(OSError, match="denied"):
        run_sweep(AGENT, out=tmp_path, seeds=3)


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("has_computed", [False, True])
def test_replaced_directory_is_not_written_to(tmp_path, monkeypatch, is_deleted, has_computed):
    path, compute_runs, others = tmp_path / "out", Scheduler.compute_runs, []

    def replace_directory(*args):
        monkeypatch.undo()
        if has_computed:
            compute_runs(*args)
        shutil.rmtree(path) if is_deleted else path.rename(tmp_path / "old")
        others.append(run_sweep(AGENT.replace(actor_lr=0), out=path))
        (path / "journal").mkdir()
        if not has_computed:
            compute_runs(*args)

    monkeypatch.setattr(Scheduler, "compute_runs", replace_directory)
    with pytest.raises(FileNotFoundError, match="was moved, deleted or replaced"):
        run_sweep(AGENT, out=path)
    xr.testing.assert_identical(jaxac.load(path), others[0])
    assert not any(path.glob("journal/*"))
