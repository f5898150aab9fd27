import logging

import pytest

from tests.inputs.reading import read_paths


@pytest.fixture
def read(tmp_path):
    """Write one file and read it, as `name` and with `=label` if that is given."""

    def read(content, name="f", *, label="", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_paths(f"{tmp_path / name}{label}", **options)

    return read


@pytest.fixture
def notes(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("covary"), "propagate", True)
    caplog.set_level(logging.INFO, "covary")
    return caplog
