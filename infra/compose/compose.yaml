# The whole stack on one machine. In this folder:
#   python3 new_secrets.py && docker compose up --build --detach
# Ports are published on loopback only. docs/cluster.md has the addresses and accounts.

name: sidespin

x-image: &image
  image: sidespin
  pull_policy: never
  init: true

x-probe: &probe
  interval: 10s
  timeout: 20s
  retries: 6
  start_period: 3m

x-s3-client: &s3-client
  AWS_ENDPOINT_URL: http://s3:9000
  AWS_DEFAULT_REGION: us-east-1
  AWS_ACCESS_KEY_ID: sidespin
  AWS_SECRET_ACCESS_KEY: &s3-password ${S3_PASSWORD:?run new_secrets.py}

# What every step needs, wherever it runs.
x-steps: &steps
  <<: *s3-client
  MLFLOW_TRACKING_USERNAME: sidespin
  MLFLOW_TRACKING_PASSWORD: &mlflow-password ${MLFLOW_SIDESPIN_PASSWORD:?run new_secrets.py}
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run new_secrets.py}
  SIDESPIN_WORKSPACE: /home/sidespin/workspace
  SIDESPIN_MLFLOW_UI: http://localhost:5050
  SIDESPIN_WEBHOOK:
  SIDESPIN_MODELS_URL:
  HF_TOKEN:

x-ray: &ray
  <<: *image
  restart: unless-stopped
  environment: *steps
  shm_size: 2gb
  volumes:
    - &cache cache:/home/sidespin/.cache

x-airflow: &airflow
  <<: *image
  restart: unless-stopped
  environment: &airflow-settings
    PGHOST: postgres
    PGDATABASE: airflow
    PGUSER: airflow
    PGPASSWORD: &airflow-database-password ${AIRFLOW_DATABASE_PASSWORD:?run new_secrets.py}
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://
    AIRFLOW__API__BASE_URL: http://localhost:8080
    AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SECRET_KEY:?run new_secrets.py}
    AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?run new_secrets.py}
    AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?run new_secrets.py}
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://airflow-api:8080/execution/
    AIRFLOW__CORE__DAGS_FOLDER: /opt/dags
    AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "false"
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__PARALLELISM: "4"
    SIDESPIN_WORKSPACE: /home/sidespin/workspace
  volumes:
    - airflow:/home/sidespin/airflow  # Task logs and the password file.
    - ./dags.py:/opt/dags/sidespin_pipelines.py:ro
    - &workspace workspace:/home/sidespin/workspace
    - &settings ./sidespin.yaml:/home/sidespin/workspace/sidespin.yaml:ro
    - *cache
  depends_on:
    airflow-setup: {condition: service_completed_successfully}

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run new_secrets.py}
      MLFLOW_DATABASE_PASSWORD: &mlflow-database-password ${MLFLOW_DATABASE_PASSWORD:?run new_secrets.py}
      AIRFLOW_DATABASE_PASSWORD: *airflow-database-password
    volumes:
      - postgres:/var/lib/postgresql
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *probe
      # Over TCP, which is closed while the databases are being made.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]

  s3:
    image: chrislusf/seaweedfs:4.18  # In earlier releases, two racing conditional writes could both win.
    restart: unless-stopped
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1  # Its inner servers ask for no password, so only the gateway listens on the network.
      - -master.peers=none
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=100000
      - -volume.preStopSeconds=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=9000
      - -s3.port.iceberg=0
      - -s3.iam=false
      - -s3.allowDeleteBucketNotEmpty=false
    environment:
      AWS_ACCESS_KEY_ID: sidespin
      AWS_SECRET_ACCESS_KEY: *s3-password
      # The gateway's gRPC port manages accounts, and cannot be switched off. With these, no handshake succeeds.
      WEED_GRPC_CA: /dev/null
      WEED_GRPC_S3_CERT: /dev/null
      WEED_GRPC_S3_KEY: /dev/null
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["seaweedfs:/data"]
    stop_grace_period: 1m
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:9000/healthz"]

  s3-setup:
    <<: *image
    command:
      - python
      - -c
      - |
        import boto3, contextlib
        s3 = boto3.client("s3")
        with contextlib.suppress(s3.exceptions.BucketAlreadyExists, s3.exceptions.BucketAlreadyOwnedByYou):
            s3.create_bucket(Bucket="sidespin")
    environment: *s3-client
    depends_on:
      s3: {condition: service_healthy}

  mlflow:
    <<: *image
    build:  # For every service of this image.
      context: ../..
      dockerfile: infra/Dockerfile
    restart: unless-stopped
    command: [mlflow, server, --app-name=basic-auth, --host=0.0.0.0, --port=5050, --workers=1]
    environment:
      <<: *s3-client
      PGHOST: postgres
      PGDATABASE: mlflow
      PGUSER: mlflow
      PGPASSWORD: *mlflow-database-password
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg://
      MLFLOW_ARTIFACTS_DESTINATION: s3://sidespin/mlflow
      MLFLOW_AUTH_CONFIG_PATH: /usr/src/sidespin/infra/mlflow/auth.ini
      MLFLOW_AUTH_ADMIN_PASSWORD: &mlflow-admin-password ${MLFLOW_ADMIN_PASSWORD:?run new_secrets.py}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?run new_secrets.py}
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5050,localhost:*,127.0.0.1:*  # A tunnel may have any port.
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5050:5050"]
    depends_on:
      postgres: {condition: service_healthy}
      s3-setup: {condition: service_completed_successfully}
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:5050/health"]

  mlflow-setup:
    <<: *image
    command: [python, /usr/src/sidespin/infra/mlflow/accounts.py]
    environment:
      MLFLOW_TRACKING_URI: http://mlflow:5050
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: *mlflow-admin-password
      MLFLOW_SIDESPIN_PASSWORD: *mlflow-password
      MLFLOW_APPROVER_PASSWORD: ${MLFLOW_APPROVER_PASSWORD:?run new_secrets.py}
    depends_on:
      mlflow: {condition: service_healthy}

  ray-head:
    <<: *ray
    # The head runs each job's driver, and leaves extraction and training to the worker.
    command: [ray, start, --block, --head, --num-cpus=0, --dashboard-host=0.0.0.0, --object-store-memory=500000000]
    ports: ["127.0.0.1:8265:8265"]
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:8265/api/gcs_healthz"]

  ray-worker:
    <<: *ray
    command: [ray, start, --block, --address=ray-head:6379, --object-store-memory=500000000]
    depends_on:
      ray-head: {condition: service_healthy}
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:52365/api/local_raylet_healthz"]

  airflow-setup:
    <<: *airflow
    restart: "no"
    command:
      - sh
      - -ec
      - |
        airflow db migrate
        airflow pools set sidespin_gpu 1 "sidespin's steps on Ray"
        umask 077
        python -c 'import json, os; print(json.dumps({"admin": os.environ["AIRFLOW_ADMIN_PASSWORD"]}))' \
          > ~/airflow/simple_auth_manager_passwords.json.generated
    environment:
      <<: *airflow-settings
      AIRFLOW_ADMIN_PASSWORD: ${AIRFLOW_ADMIN_PASSWORD:?run new_secrets.py}
    depends_on:
      postgres: {condition: service_healthy}

  airflow-api:
    <<: *airflow
    command: [airflow, api-server, --host=0.0.0.0, --port=8080]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:8080/api/v2/monitor/health"]

  airflow-dags:
    <<: *airflow
    command: [airflow, dag-processor]
    environment:
      <<: *airflow-settings
      SIDESPIN_WEBHOOK:  # It sends the notice when a task's process is lost.
    healthcheck:
      <<: *probe
      interval: 1m
      test: [CMD, airflow, jobs, check, --job-type=DagProcessorJob, --local]

  # Also runs the tasks.
  airflow-scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    environment:
      <<: [*airflow-settings, *steps]
    depends_on:
      airflow-api: {condition: service_healthy}
      mlflow-setup: {condition: service_completed_successfully}
      ray-worker: {condition: service_healthy}
    healthcheck:
      <<: *probe
      interval: 1m
      test: [CMD, airflow, jobs, check, --job-type=SchedulerJob, --local]

  # docker compose up --detach --scale serve=3
  serve:
    <<: *image
    restart: unless-stopped
    command: [sidespin, serve, --host=0.0.0.0, --port=8000]
    environment:
      <<: *s3-client
      SIDESPIN_TOKEN: ${SIDESPIN_TOKEN:?run new_secrets.py}
      SIDESPIN_WORKSPACE: /home/sidespin/workspace
      HF_TOKEN:
    volumes: [*settings, *cache]
    stop_grace_period: 2h  # At most: it first answers what it has accepted, which may be a whole match.
    depends_on:
      s3-setup: {condition: service_completed_successfully}
    healthcheck:
      <<: *probe
      start_period: 30m  # A champion's encoders may have to be downloaded.
      test: [CMD, wget, -qO-, "http://127.0.0.1:8000/health"]

  # Replicas cannot share a published port.
  serve-proxy:
    image: nginx:1.30-alpine
    restart: unless-stopped
    user: nobody
    entrypoint: [nginx, -e, stderr, -c, /etc/nginx/nginx.conf, -g, "daemon off;"]
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    stop_grace_period: 2h
    depends_on:
      serve: {condition: service_healthy}
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:8000/health"]

  # docker compose run --rm sidespin status
  sidespin:
    <<: *image
    profiles: [command-line]
    entrypoint: [sidespin]
    environment: *steps
    volumes: [*workspace, *settings, *cache]

volumes:
  airflow:
  cache:
  postgres:
  seaweedfs:
  workspace:
