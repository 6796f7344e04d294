"""The Dockerfile, built whole by buildah on the base of `debian_base.sh`, and run."""

import json
import shutil
import subprocess
import sys

import pytest
from containers import CHECKOUT, PREPARED

from shardline_loader import VERSION

BASE = PREPARED / "base.tar"

# Unlike the other tests of deployment, these are skipped in CI too, which has no time for them.
pytestmark = [
    pytest.mark.skipif(
        not (shutil.which("buildah") and BASE.exists()),
        reason="it needs buildah, and the base that `make test-service` makes with debootstrap",
    ),
    pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the base needs wheels for 3.11"),
    pytest.mark.timeout(1200),
]


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """Runs buildah on a store of its own, which has the image `shardline`. Returns the output."""
    folder = tmp_path_factory.mktemp("buildah")
    store = ["--root", folder / "root", "--runroot", folder / "run", "--storage-driver", "vfs"]

    def buildah(*arguments):
        done = subprocess.run(["buildah", *store, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    try:
        empty = buildah("from", "scratch")
        buildah("add", empty, BASE, "/")
        buildah("commit", "--rm", empty, "localhost/base")
        buildah(
            *("build", "--isolation", "chroot", "--pull-never", "--tag", "shardline"),
            *("--build-arg", "BASE_IMAGE=localhost/base"),
            *("--volume", f"{PREPARED / 'wheels'}:/downloads:ro", CHECKOUT),
        )
        yield buildah
    finally:
        shutil.rmtree(folder)  # gigabytes, which pytest would keep for three runs


@pytest.fixture(scope="module")
def run(buildah):
    """Runs a command in a container of the image, as the image's user."""
    container = buildah("from", "--pull-never", "localhost/shardline")
    return lambda *command: buildah("run", "--isolation", "chroot", container, "--", *command)


def test_its_entry_point_is_this_version_and_its_user_is_not_root(buildah, run):
    config = json.loads(buildah("inspect", "--type", "image", "shardline"))["OCIv1"]["config"]
    assert VERSION in run(*config["Entrypoint"], "--version")
    assert run("id", "-u") == "10001"
    assert run("stat", "--format=%u", "/cache", "/data", "/keys").split() == ["10001"] * 3


def test_it_has_the_drivers_and_extras_but_no_compiler_or_sources(run):
    script = (
        "import fsspec, os, PIL, shutil, simplejpeg, soundfile\n"
        "for scheme in ('s3', 'gs', 'az', 'hf', 'https'): fsspec.get_filesystem_class(scheme)\n"
        "print(shutil.which('gcc'), os.path.exists('/source'))"
    )
    assert run("python3", "-c", script) == "None False"


def test_a_service_in_it_passes_a_load_test(run):
    small = "--records=500", "--clients=1", "--workers=1", "--duration=0.5"
    report = json.loads(run("shardline", "loadtest", *small, "--json"))
    assert report["ok"] and report["checked"] >= 500
