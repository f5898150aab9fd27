"""Apache Kafka's own jars, fetched once through Maven, and the Java that runs them."""

import logging
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from covary.errors import CovaryError
from covary.paths import cache_folder

KAFKA_VERSION = "4.3.0"
OLDEST_JAVA = 17

_ARTIFACTS = [
    ("org.apache.kafka", "kafka_2.13", KAFKA_VERSION),
    ("org.apache.kafka", "kafka-tools", KAFKA_VERSION),
    ("org.slf4j", "slf4j-simple", "1.7.36"),
]
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_INSTALL = "`apt install {}` on Debian or Ubuntu, `brew install {}` on macOS"


class MissingToolError(CovaryError):
    """Java or Maven is missing, or Kafka's jars cannot be fetched."""


def java_command(main_class: str, *options: str) -> list[str]:
    """The command that runs one of Kafka's classes, such as its console producer."""
    java = _java()
    # A small broker spends more on the optimising compiler and parallel collection than it gains.
    frugal = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    return [java, *frugal, *options, "-cp", classpath(), main_class]


def classpath() -> str:
    folder = cache_folder() / f"kafka-{KAFKA_VERSION}"
    if not any(folder.glob("kafka_*.jar")):
        try:
            _fetch(folder)
        except OSError as error:
            raise MissingToolError(f"cannot keep Kafka's jars in {folder}: {error}") from None
    return str(folder / "*")


def _java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = (home and shutil.which("java", path=Path(home, "bin"))) or shutil.which("java")
    advice = f"Kafka needs Java {OLDEST_JAVA} or later: " + _INSTALL.format(
        "default-jre-headless", "openjdk"
    )
    said = subprocess.run([java, "-version"], capture_output=True, text=True).stderr if java else ""
    version = re.search(r'version "(?:1\.)?([0-9]+)', said)
    if not java or not version:
        raise MissingToolError(f"Java is not installed. {advice}")
    if int(version[1]) < OLDEST_JAVA:
        raise MissingToolError(f"{java} is Java {version[1]}. {advice}")
    return java


def _fetch(folder: Path) -> None:
    maven = shutil.which("mvn")
    if not maven:
        advice = _INSTALL.format("maven", "maven")
        raise MissingToolError(f"Maven is needed once, to fetch Kafka's jars: {advice}")
    logging.getLogger("covary").info("fetching Apache Kafka %s into %s", KAFKA_VERSION, folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        Path(scratch, "pom.xml").write_text(_project())
        command = [maven, "-B", "-q", _COPY, "-DoutputDirectory=jars", "-DincludeScope=runtime"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if done.returncode:
            said = (done.stdout + done.stderr).strip().partition("\n")[0]
            raise MissingToolError(f"Maven could not fetch Kafka's jars: {said:.600}")
        try:
            Path(scratch, "jars").rename(folder)  # atomic: the folder is never half filled
        except OSError:
            if not any(folder.glob("kafka_*.jar")):  # else another process got there first
                raise


def _project() -> str:
    name = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format
    needs = "".join(f"<dependency>{name(*artifact)}</dependency>" for artifact in _ARTIFACTS)
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{name('covary', 'broker', 1)}"
        f"<dependencies>{needs}</dependencies></project>"
    )
