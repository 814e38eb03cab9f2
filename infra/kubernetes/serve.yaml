# The champions answer at http://serve.sidespin.svc.cluster.local:8000
apiVersion: v1
kind: Service
metadata:
  name: serve
spec:
  selector:
    app.kubernetes.io/name: serve
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: serve
spec:
  # No `replicas`: each apply would overrule the autoscaler.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: serve
  template:
    metadata:
      labels:
        app.kubernetes.io/name: serve
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      shareProcessNamespace: true  # Gives the pod an init process, which reaps what a killed worker leaves.
      terminationGracePeriodSeconds: 7200  # At most: it first answers what it has accepted, which may be a whole match.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: serve
      containers:
        - name: serve
          image: sidespin
          command: [sidespin, serve, --host=0.0.0.0, --port=8000]
          env:
            - {name: SIDESPIN_WORKSPACE, value: /etc/sidespin}
            - {name: OMP_NUM_THREADS, value: "4"}  # Else each worker takes a thread for every core of the node.
          envFrom:
            - secretRef:
                name: serve
          volumeMounts:
            - {name: settings, mountPath: /etc/sidespin, readOnly: true}
          ports:
            - {name: http, containerPort: 8000}
          # /health stays at 200 while the store is away, so an outage there takes no pod out.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 380  # serve.timeout_seconds is also what a champion may take to load.
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              exec:
                command: [sleep, "10"]  # Requests still arrive until every node knows that the pod is going.
          resources:
            # For a GPU, add nvidia.com/gpu: "1" to the limits.
            requests: {cpu: "2", memory: 8Gi, ephemeral-storage: 20Gi}
            limits: {cpu: "4", memory: 8Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
      volumes:
        - name: settings
          configMap:
            name: serve
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: serve
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: serve}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 60  # One upload, or loading a new champion, is no reason for another pod.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: serve
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: serve
