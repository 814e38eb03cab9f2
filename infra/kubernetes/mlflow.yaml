# The registry is at http://mlflow.sidespin.svc.cluster.local:5050
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector:
    app.kubernetes.io/name: mlflow
  ports:
    - {name: http, port: 5050}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: mlflow
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mlflow
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # They would set MLFLOW_PORT, which MLflow reads, to a URL.
      containers:
        - name: mlflow
          image: sidespin
          command: [mlflow, server, --app-name=basic-auth, --host=0.0.0.0, --port=5050, --workers=2]
          env:
            - {name: MLFLOW_BACKEND_STORE_URI, value: "postgresql+psycopg://"}
            - {name: MLFLOW_AUTH_CONFIG_PATH, value: /usr/src/sidespin/infra/mlflow/auth.ini}
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
            # Add the name of your Ingress here, and its origin as MLFLOW_SERVER_CORS_ALLOWED_ORIGINS.
            - name: MLFLOW_SERVER_ALLOWED_HOSTS
              value: mlflow.sidespin.svc.cluster.local:5050,localhost:*,127.0.0.1:*
          envFrom:
            - secretRef:
                name: mlflow
          ports:
            - {name: http, containerPort: 5050}
          startupProbe:
            httpGet: {path: /health, port: http}
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
---
# Makes the users sidespin and approver. It fails and starts again until the server is up.
apiVersion: batch/v1
kind: Job
metadata:
  name: mlflow-accounts
spec:
  backoffLimit: 10
  ttlSecondsAfterFinished: 60  # A Job cannot be changed, so it must be gone before the next apply.
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      containers:
        - name: accounts
          image: sidespin
          command: [python, /usr/src/sidespin/infra/mlflow/accounts.py]
          env:
            - {name: MLFLOW_TRACKING_URI, value: "http://mlflow.sidespin.svc.cluster.local:5050"}
            - {name: MLFLOW_TRACKING_USERNAME, value: admin}
            - name: MLFLOW_TRACKING_PASSWORD
              valueFrom:
                secretKeyRef: {name: mlflow, key: MLFLOW_AUTH_ADMIN_PASSWORD}
            - name: MLFLOW_APPROVER_PASSWORD
              valueFrom:
                secretKeyRef: {name: mlflow, key: MLFLOW_APPROVER_PASSWORD}
            - name: MLFLOW_SIDESPIN_PASSWORD
              valueFrom:
                secretKeyRef: {name: sidespin, key: MLFLOW_TRACKING_PASSWORD}
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
