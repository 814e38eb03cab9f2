# The Jobs API is at http://sidespin-head-svc.sidespin.svc.cluster.local:8265
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: sidespin
spec:
  rayVersion: 2.61.0
  upgradeStrategy:
    type: Recreate  # Otherwise a new image reaches new workers only, and never the head.
  authOptions:
    mode: token
    secretName: sidespin  # KubeRay reads its key auth_token.
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300  # Long enough to keep a worker from one step to the next.
    securityContext: &unprivileged
      runAsNonRoot: true
      allowPrivilegeEscalation: false
      capabilities:
        drop: [ALL]
      seccompProfile:
        type: RuntimeDefault

  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # The head runs each job's driver, and leaves extraction and training to the workers.
    template:
      spec:
        containers:
          - name: ray
            image: sidespin
            envFrom: &credentials
              - secretRef:
                  name: sidespin
            securityContext: *unprivileged
            resources:
              requests: {cpu: "2", memory: 12Gi, ephemeral-storage: 30Gi}
              limits: {cpu: "4", memory: 12Gi}

  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams:
        num-cpus: "0"  # Otherwise work for CPUs would start GPU nodes once the other group is full.
      template:
        spec:
          automountServiceAccountToken: false
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray
              image: sidespin
              envFrom: *credentials
              securityContext: *unprivileged
              resources:
                requests: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1", ephemeral-storage: 50Gi}
                limits: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}

    # For compute.device: cpu.
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          containers:
            - name: ray
              image: sidespin
              envFrom: *credentials
              securityContext: *unprivileged
              resources:
                requests: {cpu: "4", memory: 12Gi, ephemeral-storage: 40Gi}
                limits: {cpu: "4", memory: 12Gi}
