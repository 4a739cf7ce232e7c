"""The files in deploy/ agree with the server and with each other. No cluster runs them here."""

import re
import tomllib
from importlib.metadata import requires
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bdq.serve.server.settings import ServerSettings

ROOT = Path(__file__).parents[2]


def test_the_manifest_selects_its_pods_and_opens_the_ports_that_the_server_uses():
    documents = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    specs = {document["kind"]: document["spec"] for document in documents}
    pod = specs["Deployment"]["template"]
    assert (
        pod["metadata"]["labels"]
        == specs["Service"]["selector"]
        == specs["PodDisruptionBudget"]["selector"]["matchLabels"]
        == specs["NetworkPolicy"]["podSelector"]["matchLabels"]
    )
    (container,) = pod["spec"]["containers"]
    variables = dict(re.findall(r"(BDQ_\w+)=(\S+)", (ROOT / "Dockerfile").read_text()))
    variables |= {variable["name"]: variable["value"] for variable in container["env"]}
    given = {name.removeprefix("BDQ_").lower(): value for name, value in variables.items()}
    settings = ServerSettings.parse(given | {"models": [given["models"]]})
    assert f"policy.onnx {settings.models[0]}" in (ROOT / "deploy/policy.Dockerfile").read_text()
    used = [int(address.split(":")[1]) for address in (settings.listen, settings.metrics)]
    opened = [port["port"] for rule in specs["NetworkPolicy"]["ingress"] for port in rule["ports"]]
    assert used == opened == [port["containerPort"] for port in container["ports"]]


def test_all_that_the_image_installs_has_a_pin():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

    def closure(lines):
        for wanted in map(Requirement, lines):
            if not wanted.marker or wanted.marker.evaluate({"extra": ""}):
                yield canonicalize_name(wanted.name)
                yield from closure(requires(wanted.name) or [])

    installed = set(closure(project["dependencies"] + project["optional-dependencies"]["serve"]))
    pins = re.findall(r"^(\S+)==", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    assert installed - set(map(canonicalize_name, pins)) == set()
    assert "--constraint /source/constraints.txt" in (ROOT / "Dockerfile").read_text()
    assert "!constraints.txt" in (ROOT / ".dockerignore").read_text().split()
