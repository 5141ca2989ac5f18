"""Stores on an S3 server that the tests run on loopback, with dummy keys."""

import os
import time

import boto3
import pytest
from moto.server import ThreadedMotoServer

import slsweep
from slsweep import InputError
from slsweep.schema.variables import Status
from slsweep.store import files
from slsweep.store.bucket import LOCK
from slsweep.store.census import census
from slsweep.store.files import StoreError
from slsweep.store.place import locate
from tests.fakes import assert_same, run_fake, sweep_of


@pytest.fixture(scope="module")
def s3():
    """A stand-in for S3, or the real server at SLSWEEP_TEST_S3, whose key and secret must both be "test"."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = os.environ.get("SLSWEEP_TEST_S3") or "http://{}:{}".format(*server.get_host_and_port())
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_SESSION_TOKEN", "AWS_PROFILE", "AWS_ENDPOINT", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        keys = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "REGION": "us-east-1", "ALLOW_HTTP": "true"}
        for name, value in {**keys, "ENDPOINT_URL": endpoint, "EC2_METADATA_DISABLED": "true"}.items():
            patch.setenv(f"AWS_{name}", value)
        client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1")
        client.create_bucket(Bucket="runs")
        yield client
        client.close()
    server.stop()


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(files, "LEASE_SECONDS", 1.5)


def test_a_sweep_on_s3_extends_and_reads_back_equal(s3, tmp_path):
    large = sweep_of(4, [0.2, 0.3], {"covariance": {}})
    run_fake(sweep_of(4, 0.3, {"covariance": {}}), "s3://runs/a b/a.zarr")
    assert run_fake(large, "s3://runs/a b/a.zarr").total == 1
    run_fake(large, tmp_path / "a")
    assert_same("s3://runs/a b/a.zarr", tmp_path / "a")
    assert census(locate("s3://runs/a b/a.zarr")).counts == {"covariance": {Status.CONVERGED: 2}}
    assert locate("s3://runs/a b/a.zarr").read(LOCK) is None


def test_a_second_writer_is_refused(s3, short_lease):
    first = locate("s3://runs/busy")
    with first.lock():
        with pytest.raises(InputError, match="another run is writing"), locate("s3://runs/busy").lock():
            pass
        first.write("checkpoints/a", b"1")
        assert first.files("checkpoints") == ["checkpoints/a"]


def test_a_silent_writer_loses_its_lease_and_cannot_write_again(s3, short_lease):
    first, second = locate("s3://runs/silent"), locate("s3://runs/silent")
    with first.lock():
        first._lease.stop()  # as if its process were frozen
        started = time.monotonic()
        with second.lock():
            assert time.monotonic() - started >= files.LEASE_SECONDS
            second.write("a", b"second")
            with pytest.raises(StoreError, match="no longer holds the lock"):
                first.write("a", b"first")
    assert second.read("a") == b"second"


def test_a_folder_marker_is_no_obstacle_and_a_lost_object_is_computed_again(s3):
    s3.put_object(Bucket="runs", Key="marked/", Body=b"")
    run_fake(sweep_of(4, 0.2), "s3://runs/marked")
    s3.delete_object(Bucket="runs", Key="marked/energy/c.0.0.0.0")
    assert locate("s3://runs/marked").signature("order/c.0.0.0.0") == files.signature_of(
        locate("s3://runs/marked").read("order/c.0.0.0.0")
    )
    assert slsweep.store.verify("s3://runs/marked") == {"energy/c.0.0.0.0": "is missing"}
    assert run_fake(sweep_of(4, 0.2), "s3://runs/marked").done == 1


def test_bad_urls_are_named(s3):
    with pytest.raises(InputError, match="there is no store at s3://runs/nothing"):
        slsweep.open("s3://runs/nothing")
    with pytest.raises(StoreError, match="cannot use s3://no-such-bucket/a"):
        run_fake(sweep_of(), "s3://no-such-bucket/a")
    with pytest.raises(InputError, match="not the URL of an object store"):
        slsweep.open("s4://runs/a")
    s3.put_object(Bucket="runs", Key="papers/thesis.tex", Body=b"mine")
    with pytest.raises(InputError, match="not a slsweep store"):
        run_fake(sweep_of(), "s3://runs/papers")
