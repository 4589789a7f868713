import os
import socket

import pytest
from distributed import LocalCluster

from edge.bundle import load_bundle
from edge.errors import InputError
from testbed.machines import machine
from tests.command_line import softgauge
from trainer.fleet import workers
from trainer.fleet.workers import Workers, workers_at


@pytest.fixture(scope="module")
def scheduler():
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def exports(tmp_path):
    (folder := tmp_path / "exports").mkdir()
    for number in range(3):
        machine(number, 800, sensors=9).write_parquet(folder / f"pump-{number}.parquet")
    return folder


def train(exports, bundle, *more):
    arguments = [
        "train",
        str(exports),
        "--asset-files",
        "--physical",
        "6",
        "-o",
        str(bundle),
        *more,
    ]
    return softgauge(*arguments)


def dying(marker):
    """A function that doubles a number, but ends its process at 3 unless `marker` exists."""
    test_process = os.getpid()

    def double(number):
        if number == 3 and not marker.exists():
            assert os.getpid() != test_process
            if marker.parent.exists():
                marker.touch()
            os._exit(1)
        return 2 * number

    return double


def test_one_seed_gives_one_bundle_on_a_cluster_too(exports, tmp_path, scheduler):
    assert train(exports, tmp_path / "here").status == 0
    assert train(exports, tmp_path / "there", "--scheduler", scheduler).status == 0
    assert load_bundle(tmp_path / "here").files() == load_bundle(tmp_path / "there").files()


@pytest.mark.parametrize("on_cluster", [False, True])
def test_what_a_dead_worker_left_is_done_again(tmp_path, scheduler, on_cluster):
    with workers_at(scheduler if on_cluster else None) as pool:
        assert list(pool.map(dying(tmp_path / "died"), range(6))) == [0, 2, 4, 6, 8, 10]
    assert (tmp_path / "died").exists()


def test_work_that_always_kills_its_worker_is_given_up(tmp_path):
    with pytest.raises(InputError, match="died 3 times"):
        list(Workers().map(dying(tmp_path / "nowhere" / "died"), range(6)))


def test_an_asset_that_cannot_be_read_is_named_and_nothing_is_written(exports, tmp_path):
    (exports / "pump-1.parquet").write_bytes(b"PAR1 cut short")
    assert 'asset "pump-1"' in train(exports, tmp_path / "bundle").err
    assert not (tmp_path / "bundle").exists()


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match=f"{address}: cannot connect"), workers_at(address):
            pass
