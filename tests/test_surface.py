"""The public surface. `python -m tests.test_surface` adds to its list, and never removes."""

import inspect
import json
import re
import tempfile
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

import covary
from covary_workers import cli
from covary_workers.config import keys
from covary_workers.kafka.publisher import Publisher
from covary_workers.kafka.settings import KafkaSettings
from tests.http.live import running

ROOT = Path(__file__).parent.parent
LISTED = ROOT / "tests/surface.txt"


def python():
    for kind in [*(getattr(covary, name) for name in covary.__all__), Publisher, KafkaSettings]:
        yield f"python {kind.__name__}"
        ours = (base for base in kind.__mro__ if base.__module__.startswith("covary"))
        for name in {name for base in ours for name in vars(base)}:
            public = name == "__init__" or not name.startswith("_")
            if public and inspect.isroutine(method := getattr(kind, name)):
                yield f"python {kind.__name__}.{name}"
                for parameter in inspect.signature(method).parameters.keys() - {"self"}:
                    yield f"python {kind.__name__}.{name}({parameter})"


def commands():
    for name in cli.COMMANDS | cli.CONTROLS:
        yield f"command {name}"
        parser = cli._parser(name)._subparsers._group_actions[0].choices[name]
        yield from (f"command {name} {flag}" for flag in parser._option_string_actions)


def fields(kind, definitions):
    for name, definition in definitions.items():
        yield from (f"{kind} {name}.{field}" for field in definition.get("properties", ()))


def messages():
    for name in "example", "label", "prediction", "reject", "command":
        schema = json.loads((ROOT / f"schemas/{name}.schema.json").read_text())
        yield from fields("message", schema["$defs"])
    arrow = json.loads((ROOT / "schemas/arrow.json").read_text())
    for name in "header", "examples", "labels", "predictions":
        yield from (f"arrow {name}.{column} {kind}" for column, kind in arrow[name].items())


def served():
    with tempfile.TemporaryDirectory() as state, running(state, {"novelty.enabled": True}) as live:
        openapi, metrics = live.http.get("/openapi.json").json(), live.http.get("/metrics").text
    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            yield f"route {method.upper()} {path}"
            for parameter in operation.get("parameters", ()):
                yield f"route {method.upper()} {path}?{parameter['name']}"
    yield from fields("reply", openapi["components"]["schemas"])
    yield from (
        f"metric {name}" for name in re.findall(r"^# TYPE (\S+ \S+)", metrics, re.MULTILINE)
    )
    for family in text_string_to_metric_families(metrics):
        for sample in family.samples:
            yield from (f"metric {sample.name} by {label}" for label in sample.labels)


def surface():
    settings = (f"setting {key.name}" for key in keys())
    return {*python(), *commands(), *settings, *messages(), *served()}


def test_nothing_public_has_gone_and_nothing_new_is_unlisted():
    listed, found = set(LISTED.read_text().splitlines()), surface()
    assert not listed - found, "programs rely on these"
    assert not found - listed, "if these are meant to be public: python -m tests.test_surface"


if __name__ == "__main__":
    lines = surface() | set(LISTED.read_text().splitlines())
    LISTED.write_text("".join(f"{line}\n" for line in sorted(lines)))
