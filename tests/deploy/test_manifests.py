"""What can be checked of the container files with no Docker engine and no Kubernetes."""

import json
import os
import shutil
import subprocess
import tomllib

import kubernetes_validate
import pytest
import yaml

from covary_workers.cli import _parser
from covary_workers.config import load_config
from tests.deploy.programs import DEPLOY

KUBERNETES = "1.33"


def test_the_sample_config_loads_with_every_suggestion_taken(tmp_path):
    assert load_config(str(DEPLOY / "covary.toml"), {}).challengers
    lines = (DEPLOY / "covary.toml").read_text().splitlines()
    bold = tmp_path / "bold.toml"
    bold.write_text("\n".join(line.removeprefix("# ") if " = " in line else line for line in lines))
    assert load_config(str(bold), {}).kafka.tls


@pytest.fixture(scope="module")
def compose():
    """The services as written."""
    return yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


def test_compose_publishes_on_loopback_alone(compose):
    ports = [port for service in compose.values() for port in service["ports"]]
    assert len(ports) == 5
    assert all(port.startswith("127.0.0.1:") for port in ports)


def test_compose_mounts_only_what_exists(compose):
    sources = [volume.split(":")[0] for each in compose.values() for volume in each["volumes"]]
    paths = [DEPLOY / source for source in sources if source.startswith(".")]
    assert paths
    assert all(path.exists() for path in paths)


def test_compose_sets_settings_that_covary_has(compose, monkeypatch):
    variables = compose["covary"]["environment"] | {"COVARY_CONFIG": str(DEPLOY / "covary.toml")}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    advertised = compose["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"].split(",")
    assert f"INSIDE://{load_config(None, {}).kafka.servers}" in advertised


def test_compose_accepts_the_file_and_insists_on_secrets():
    for command in ["docker-compose"], ["docker", "compose"]:
        if shutil.which(command[0]) and not run([*command, "version"]).returncode:
            break
    else:
        pytest.skip("Docker Compose is not installed")
    command += ["-f", DEPLOY / "compose.yaml", "config", "--format", "json"]
    accepted = run(command, COVARY_TOKEN="one", GRAFANA_PASSWORD="two")
    assert accepted.returncode == 0, accepted.stderr
    assert json.loads(accepted.stdout)["services"]["covary"]["environment"]["COVARY_TOKEN"] == "one"
    assert "COVARY_TOKEN" in run(command, COVARY_TOKEN="", GRAFANA_PASSWORD="two").stderr


def run(command, **variables):
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_the_image_does_not_run_as_root():
    last_stage = (DEPLOY / "Dockerfile").read_text().rpartition("\nFROM ")[2].splitlines()
    user = [line.split()[1] for line in last_stage if line.startswith("USER ")][-1]
    assert int(user.partition(":")[0]) > 0  # a number, or Kubernetes cannot tell


@pytest.fixture(scope="module")
def objects():
    return {
        each["kind"]: each for each in yaml.safe_load_all((DEPLOY / "kuberay.yaml").read_text())
    }


def test_kubernetes_objects_and_ray_pods_fit_their_schemas(objects):
    cluster = objects["RayCluster"]["spec"]
    pods = [
        {"apiVersion": "v1", "kind": "Pod"} | group["template"] | {"metadata": {"name": "ray"}}
        for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])
    ]
    for each in [*pods, *(each for kind, each in objects.items() if kind != "RayCluster")]:
        kubernetes_validate.validate(each, KUBERNETES, strict=True)


def test_the_kubernetes_config_loads(objects, tmp_path):
    path = tmp_path / "covary.toml"
    path.write_text(objects["ConfigMap"]["data"]["covary.toml"])
    assert load_config(str(path), {}).state.startswith("s3://")


def test_ray_workers_can_start_share_the_actors_and_are_upgraded(objects):
    cluster, config = objects["RayCluster"]["spec"], objects["ConfigMap"]["data"]["covary.toml"]
    [workers], config = cluster["workerGroupSpecs"], tomllib.loads(config)
    [container] = workers["template"]["spec"]["containers"]
    assert {"RAY_AUTH_MODE", "RAY_AUTH_TOKEN"} <= {each["name"] for each in container["env"]}
    wanted = (config["shards"] + 1) * config["actor_cpus"]
    each = int(container["resources"]["limits"]["cpu"])
    assert each < wanted <= each * workers["replicas"]
    assert cluster["upgradeStrategy"] == {"type": "Recreate"}
    [coordinator] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert coordinator["image"] == container["image"]


def test_the_scorers_fit_their_schemas_and_follow_the_pipelines_state(objects, compose):
    deployment, *others = yaml.safe_load_all((DEPLOY / "serve.yaml").read_text())
    for each in deployment, *others:
        kubernetes_validate.validate(each, KUBERNETES, strict=True)
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    state = _parser("serve").parse_args(container["args"]).state
    assert f'state = "{state}"' in objects["ConfigMap"]["data"]["covary.toml"]
    [volume] = compose["serve"]["volumes"]
    folder = load_config(str(DEPLOY / "covary.toml"), {}).state
    assert compose["serve"]["environment"]["COVARY_STATE"] == f"{volume.split(':')[1]}/{folder}"
