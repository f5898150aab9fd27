import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", ["kafka-python", "numba", "ray"])
def test_a_library_whose_internals_we_use_is_held_to_the_tested_minor_version(name):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [allowed] = [it.specifier for it in map(Requirement, declared) if it.name == name]
    pins = dict(line.split("==") for line in (ROOT / "constraints.txt").open() if "==" in line)
    tested = Version(pins[name])
    assert tested in allowed
    assert not any(f"{tested.major}.{tested.minor + step}.0" in allowed for step in (-1, 1))
