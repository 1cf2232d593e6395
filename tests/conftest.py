from pathlib import Path

import pytest
from hypothesis import settings

import finevox
from finevox.cli import main
from samples import TINY, decathlon

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    """Real scans, which are not part of the repository."""
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("needs the real scans in ../shared/data")
    return path


@pytest.fixture
def cli(capsys):
    """Runs the command, and gives its exit status, stdout and stderr."""

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return decathlon(tmp_path_factory.mktemp("dataset"), cases=10)


@pytest.fixture(scope="session")
def run(dataset, tmp_path_factory):
    """The folder of a finished run that has learnt the blobs."""
    folder = tmp_path_factory.mktemp("run")
    finevox.train(dataset, folder, steps=150, recipe=TINY)
    return folder


@pytest.fixture(scope="session")
def model(run):
    return finevox.load_model(run)


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    TINY.save(path)
    return path
