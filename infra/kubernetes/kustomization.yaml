# Ray, MLflow and the HTTP service. Needs the KubeRay operator, PostgreSQL, a bucket and three Secrets: see docs/cluster.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: sidespin

resources:
  - namespace.yaml
  - ray.yaml
  - mlflow.yaml
  - serve.yaml

configMapGenerator:
  - name: serve
    files: [sidespin.yaml]

images:
  - name: sidespin
    newName: registry.example.com/sidespin
    newTag: 0.2.0
