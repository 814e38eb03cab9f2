"""A real API server judges the manifests. No pod runs: it has no nodes and no KubeRay operator."""

import gzip
import json
import secrets
import subprocess

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sidespin.services.process import LOOPBACK, Service, is_serving
from sidespin.settings.load import read_settings
from tests.infra.stack import INFRA, kustomized, tool
from tests.servers import eventually, free_port

APPLY = ("apply", "--server-side", "--validate=strict", "--warnings-as-errors", "--filename=-")


@pytest.fixture(scope="module")
def manifests():
    return kustomized()


@pytest.fixture(scope="module")
def ray_cluster(manifests):
    return next(item for item in yaml.safe_load_all(manifests) if item["kind"] == "RayCluster")


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder, token, port = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex(16), free_port()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    pem = (
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    (folder / "key.pem").write_bytes(ec.generate_private_key(ec.SECP256R1()).private_bytes(*pem))
    clients, peers = (f"http://{LOOPBACK}:{free_port()}" for _ in range(2))

    etcd = [tool("etcd"), "--unsafe-no-fsync", f"--initial-cluster=default={peers}"]
    etcd += [f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"]
    etcd += [f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"]
    api_server = [
        tool("kube-apiserver"),
        f"--etcd-servers={clients}",
        f"--bind-address={LOOPBACK}",
        f"--advertise-address={LOOPBACK}",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",  # Any other refuses a loopback address.
        "--cert-dir=.",
        "--token-auth-file=tokens.csv",
        "--service-account-issuer=tests",
        "--service-account-key-file=key.pem",
        "--service-account-signing-key-file=key.pem",
        "--disable-admission-plugins=ServiceAccount",  # No controller makes the default account.
    ]
    client = [tool("kubectl"), f"--server=https://{LOOPBACK}:{port}", f"--token={token}"]
    client.append(f"--certificate-authority={folder}/apiserver.crt")

    def run(*arguments, given=None):
        environment = {"HOME": str(folder)}  # Never the caller's own kubeconfig.
        return subprocess.run(
            [*client, *arguments], input=given, env=environment, capture_output=True, text=True
        )

    def is_ready():
        return run("get", "--raw=/readyz").returncode == 0

    with Service("etcd", etcd, {}, folder / "etcd.log", lambda: is_serving(f"{clients}/health")) as store:
        store.wait_until_ready()
        with Service("The API server", api_server, {}, folder / "api.log", is_ready) as server:
            server.wait_until_ready()
            yield run


@pytest.fixture(scope="module")
def applied(realdata, kubectl, manifests):
    (schema,) = (realdata / "schemas").glob("kuberay-*-raycluster-crd.yaml.gz")
    kubectl(*APPLY, given=gzip.decompress(schema.read_bytes()).decode()).check_returncode()
    eventually(lambda: kubectl("get", "rayclusters").returncode == 0)
    return kubectl(*APPLY, given=manifests)


def test_the_api_server_accepts_every_manifest(applied, kubectl):
    assert applied.returncode == 0, applied.stderr
    kinds = "rayclusters,deployments,services,horizontalpodautoscalers,poddisruptionbudgets"
    assert kubectl("get", kinds, "--namespace=sidespin", "--output=name").stdout.split() == [
        "raycluster.ray.io/sidespin",
        "deployment.apps/mlflow",
        "deployment.apps/serve",
        "service/mlflow",
        "service/serve",
        "horizontalpodautoscaler.autoscaling/serve",
        "poddisruptionbudget.policy/serve",
    ]


def test_applying_again_keeps_the_autoscalers_count_of_replicas(applied, kubectl, manifests):
    serve = ("deployment/serve", "--namespace=sidespin")
    kubectl("scale", *serve, "--replicas=5").check_returncode()
    kubectl(*APPLY, given=manifests).check_returncode()
    assert kubectl("get", *serve, "--output=jsonpath={.spec.replicas}").stdout == "5"


def test_serve_is_selected_and_has_time_to_load_and_to_finish_its_requests(manifests):
    serve = {
        item["kind"]: item["spec"]
        for item in yaml.safe_load_all(manifests)
        if item["metadata"]["name"] == "serve"
    }
    template = serve["Deployment"]["template"]
    labels = template["metadata"]["labels"]
    assert serve["Service"]["selector"] == serve["PodDisruptionBudget"]["selector"]["matchLabels"] == labels
    assert serve["HorizontalPodAutoscaler"]["scaleTargetRef"]["name"] == "serve"

    [container] = template["spec"]["containers"]
    longest = read_settings(INFRA / "kubernetes" / "sidespin.yaml").serve.timeout_seconds
    _, pause = container["lifecycle"]["preStop"]["exec"]["command"]
    assert template["spec"]["terminationGracePeriodSeconds"] > int(pause) + longest
    assert (
        container["startupProbe"]["periodSeconds"] * container["startupProbe"]["failureThreshold"] > longest
    )


def test_it_would_not_accept_a_misspelt_field(applied, kubectl, manifests):
    refusal = kubectl(*APPLY, "--dry-run=server", given=manifests.replace("minReplicas", "minimumReplicas"))
    assert refusal.returncode != 0
    assert "minimumReplicas" in refusal.stderr


def test_rays_pods_are_valid_under_the_restricted_policy(applied, kubectl, ray_cluster):
    def create(spec):
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "ray", "namespace": "sidespin"},
            "spec": spec,
        }
        return kubectl(*APPLY, "--dry-run=server", given=json.dumps(pod))

    for group in (ray_cluster["spec"]["headGroupSpec"], *ray_cluster["spec"]["workerGroupSpecs"]):
        answer = create(group["template"]["spec"])
        assert answer.returncode == 0, answer.stderr
    assert "PodSecurity" in create({"containers": [{"name": "ray", "image": "sidespin"}]}).stderr


def test_gpu_workers_scale_from_zero_behind_a_token(ray_cluster):
    spec = ray_cluster["spec"]
    assert spec["enableInTreeAutoscaling"]
    assert spec["authOptions"]["mode"] == "token"
    gpu = next(group for group in spec["workerGroupSpecs"] if group["groupName"] == "gpu")
    assert gpu["replicas"] == gpu["minReplicas"] == 0 < gpu["maxReplicas"]
    (container,) = gpu["template"]["spec"]["containers"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert gpu["rayStartParams"]["num-cpus"] == "0", "or work for CPUs would start GPU nodes"


def test_a_new_image_replaces_every_ray_pod_and_each_has_room_on_disk(ray_cluster):
    spec = ray_cluster["spec"]
    assert spec["upgradeStrategy"] == {"type": "Recreate"}
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        (container,) = group["template"]["spec"]["containers"]
        assert int(container["resources"]["requests"]["ephemeral-storage"].removesuffix("Gi")) >= 30


def test_kustomize_sets_the_image_everywhere(manifests):
    images = {line.split()[-1] for line in manifests.splitlines() if " image: " in line}
    (image,) = yaml.safe_load((INFRA / "kubernetes" / "kustomization.yaml").read_text())["images"]
    assert images == {f"{image['newName']}:{image['newTag']}"}
