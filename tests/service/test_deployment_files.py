"""docker-compose.yml, deploy/ and the workflow, as their own tools and schemas read them."""

import base64
import os
import re
import subprocess

import composed
import kubernetes_validate
import manifests
import pytest
import yaml
from containers import CHECKOUT, client
from kubernetes_validate.utils import ValidationError, latest_version

from shardline.cli import main
from shardline_loader import VERSION
from shardline_loader.net import auth

OLDEST_KUBERNETES = "1.25"


def settings_of(arguments, variables):
    """What the product makes of a command, all of whose variables it must know."""
    command = main.commands[arguments[0]]
    known = {option.envvar for option in command.params} | {auth.KEY_VARIABLE}
    assert set(variables) <= known
    context = command.context_class(command)
    return command.make_parser(context).parse_args(list(arguments[1:]))[0]


def test_compose_needs_no_setting_and_has_no_key():
    services = composed.config()["services"]
    assert set(services) == {"broker", "worker", "demo"}
    assert {service["environment"][auth.KEY_VARIABLE] for service in services.values()} == {""}
    published = [port for service in services.values() for port in service.get("ports", [])]
    assert [(port["host_ip"], port["published"]) for port in published] == [("127.0.0.1", "7450")]


def test_empty_settings_are_the_defaults():
    names = re.findall(r"\$\{(SHARDLINE_\w+)", composed.FILE.read_text())
    every = "--profile", "loadtest"
    assert composed.config(*every, **dict.fromkeys(names, "")) == composed.config(*every)


def test_compose_builds_every_service_on_the_chosen_base():
    chosen = {"SHARDLINE_BASE_IMAGE": "python:3.13-slim", "SHARDLINE_PACKAGES": "scipy sshfs"}
    declared = set(
        re.findall(r"^ARG (\w+)", composed.FILE.with_name("Dockerfile").read_text(), re.M)
    )
    assert declared == {"BASE_IMAGE", "DRIVERS", "PACKAGES"}
    declared.remove("DRIVERS")
    for service in composed.config("--profile", "loadtest", **chosen)["services"].values():
        assert service["build"]["args"] == {name: chosen[f"SHARDLINE_{name}"] for name in declared}


def worker_of(**settings):
    """The worker's variables, and its mounts by target."""
    worker = composed.config(**settings)["services"]["worker"]
    return composed.variables(worker), {volume["target"]: volume for volume in worker["volumes"]}


def test_compose_passes_the_credentials_that_are_set_to_workers_alone():
    unset, _ = worker_of()
    assert all(name.startswith("SHARDLINE_") for name in unset)
    names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "GOOGLE_CLOUD_PROJECT", "HF_TOKEN"]
    names += ["AZURE_STORAGE_CONNECTION_STRING", "FSSPEC_S3"]
    given = {name: f'{{"{name}": "a=b; c/+"}}' for name in names}
    services = composed.config("--profile", "loadtest", OTHER="kept out", **given)["services"]
    assert composed.variables(services.pop("worker")) == unset | given
    for service in services.values():
        assert composed.variables(service).items() < unset.items()


@pytest.mark.parametrize(
    "name", ["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS"]
)
def test_compose_mounts_a_file_of_credentials_where_its_variable_points(name):
    for path in ("/etc/my key", "key.json"):
        variables, mounts = worker_of(**{name: path})
        mount = mounts[variables[name]]
        assert (mount["type"], mount["read_only"]) == ("bind", True)
        assert mount["source"] == str(CHECKOUT / path)


@pytest.mark.parametrize(("place", "kind"), [("cache", "volume"), ("/mnt/fast", "bind")])
def test_compose_has_a_data_cache_only_where_it_is_told(place, kind):
    assert not worker_of()[0]["SHARDLINE_DATA_CACHE"]
    variables, mounts = worker_of(SHARDLINE_DATA_CACHE=place, SHARDLINE_DATA_CACHE_BYTES=1000)
    mount = mounts[variables["SHARDLINE_DATA_CACHE"]]
    assert (mount["type"], mount["source"], mount.get("read_only")) == (kind, place, None)
    assert variables["SHARDLINE_DATA_CACHE_BYTES"] == "1000"
    settings_of(["worker"], [name for name in variables if "CACHE" in name])


def test_compose_lets_workers_drain():
    worker = composed.config()["services"]["worker"]
    drain = float(settings_of(worker["command"], [])["drain_timeout"])
    assert drain + 5 <= float(worker["stop_grace_period"].removesuffix("s"))


@pytest.mark.parametrize("version", [OLDEST_KUBERNETES, latest_version()])
def test_the_manifests_fit_kubernetes_schemas(version):
    checked = [kubernetes_validate.validate(r, version, strict=True) for r in manifests.resources()]
    assert len(checked) == 4 and all(map(version.startswith, checked))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("livenesProbe", {}, "'livenesProbe' was unexpected"), ("args", "worker", "is not of type")],
)
def test_the_schemas_catch_a_wrong_field(field, value, message):
    deployment = manifests.resource("Deployment", "worker")
    deployment["spec"]["template"]["spec"]["containers"][0][field] = value
    with pytest.raises(ValidationError) as caught:
        kubernetes_validate.validate(deployment, latest_version(), strict=True)
    assert message in caught.value.message


@pytest.mark.parametrize("role", ["broker", "worker"])
def test_pods_use_only_the_products_options_and_variables(role):
    _, container = manifests.pod(role)
    settings = settings_of(container["args"], [each["name"] for each in container["env"]])
    assert settings["http"].endswith(f":{manifests.port_number(container, 'http')}")


def test_worker_pods_may_drain_and_are_scaled():
    spec, container = manifests.pod("worker")
    drain = float(settings_of(container["args"], [])["drain_timeout"])
    assert drain + 5 <= spec["terminationGracePeriodSeconds"]
    deployment = manifests.resource("Deployment", "worker")
    scaler = manifests.resource("HorizontalPodAutoscaler", "worker")["spec"]
    assert scaler["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    assert "replicas" not in deployment["spec"]
    assert scaler["metrics"][0]["resource"]["name"] in container["resources"]["requests"]


def test_selectors_find_their_own_pods():
    labels = {}
    for role in ("broker", "worker"):
        spec = manifests.resource("Deployment", role)["spec"]
        labels[role] = spec["template"]["metadata"]["labels"]
        assert spec["selector"]["matchLabels"] == labels[role]
    service = manifests.resource("Service", "broker")["spec"]
    assert service["selector"] == labels["broker"] != labels["worker"]
    for port in service["ports"]:
        assert port["port"] == manifests.port_number(manifests.pod("broker")[1], port["targetPort"])


def test_the_workflow_passes_actionlint():
    workflows = list(CHECKOUT.glob(".github/workflows/*"))
    done = subprocess.run([client("actionlint"), *workflows], capture_output=True, text=True)
    assert workflows and (done.returncode, done.stdout) == (0, "")


def kubectl(command, home):
    """The output of a shell command. It knows of no cluster."""
    path = os.pathsep.join([str(client("kubectl").parent), os.environ["PATH"]])
    environment = {"PATH": path, "HOME": str(home)}
    output = subprocess.check_output(command, shell=True, env=environment, cwd=manifests.FOLDER)
    return list(yaml.safe_load_all(output))


def test_kustomize_takes_every_manifest_and_pins_the_image_to_this_version(tmp_path):
    rendered = kubectl("kubectl kustomize .", tmp_path)
    assert sorted(r["kind"] for r in rendered) == sorted(r["kind"] for r in manifests.resources())
    pods = [r["spec"]["template"]["spec"] for r in rendered if r["kind"] == "Deployment"]
    images = {pod["containers"][0]["image"] for pod in pods}
    assert images == {f"registry.example.com/shardline:{VERSION}"}


def test_the_documented_command_makes_the_secret_that_pods_name(tmp_path):
    text = (manifests.FOLDER / "kustomization.yaml").read_text()
    (command,) = re.findall(r"^# +(.*kubectl create secret generic shardline .*)", text, re.M)
    (secret,) = kubectl(f"{command} --dry-run=client --output=yaml", tmp_path)
    ((name, value),) = secret["data"].items()
    assert auth.Key.of(base64.b64decode(value).decode(), "the secret")
    reference = {"secretKeyRef": {"name": secret["metadata"]["name"], "key": name}}
    for role in ("broker", "worker"):
        assert {"name": auth.KEY_VARIABLE, "valueFrom": reference} in manifests.pod(role)[1]["env"]
    assert "Secret" not in {resource["kind"] for resource in manifests.resources()}


def test_the_documented_commands_make_what_worker_pods_may_do_without(tmp_path):
    (tmp_path / "storage.env").write_text("HF_TOKEN=made-up\n")
    text = (manifests.FOLDER / "kustomization.yaml").read_text()
    secret, settings = (
        kubectl(f"cd {tmp_path} && {command} --dry-run=client --output=yaml", tmp_path)[0]
        for command in re.findall(r"^# +(kubectl create .*)", text, re.M)
    )
    assert list(secret["data"]) == ["HF_TOKEN"]
    spec, container = manifests.pod("worker")
    assert container["envFrom"] == [
        {"configMapRef": {"name": settings["metadata"]["name"], "optional": True}},
        {"secretRef": {"name": secret["metadata"]["name"], "optional": True}},
    ]
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    settings_of(container["args"], settings["data"])
    assert "emptyDir" in mounted[settings["data"]["SHARDLINE_DATA_CACHE"]]
    files = {"secretName": secret["metadata"]["name"], "optional": True}
    assert mounted["/credentials"]["secret"] == files
    assert "envFrom" not in manifests.pod("broker")[1]
