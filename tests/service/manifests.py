"""The Kubernetes manifests in deploy/, as data."""

import yaml
from containers import CHECKOUT

FOLDER = CHECKOUT / "deploy"


def resources():
    files = sorted(set(FOLDER.glob("*.yaml")) - {FOLDER / "kustomization.yaml"})
    return [resource for file in files for resource in yaml.safe_load_all(file.read_text())]


def resource(kind, role):
    (found,) = (
        each
        for each in resources()
        if (each["kind"], each["metadata"]["name"]) == (kind, f"shardline-{role}")
    )
    return found


def pod(role):
    """Its spec, and that of its one container."""
    spec = resource("Deployment", role)["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    return spec, container


def port_number(container, name):
    return {port["name"]: port["containerPort"] for port in container["ports"]}[name]
