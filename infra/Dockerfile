# One image for Airflow, MLflow, Ray, the HTTP service and the Kubeflow steps. From the repository's root:
#   docker build -f infra/Dockerfile -t sidespin .
# PyTorch's wheels bring CUDA, and the NVIDIA container runtime brings the driver.
# BASE is any Debian whose `python` and `pip` may install into the system.
ARG BASE=python:3.11-slim-bookworm
FROM $BASE

# torch.compile needs a compiler at run time, and KubeRay's probes need wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/*

RUN useradd --create-home --uid 1000 sidespin

# Into the system's Python: KubeRay may start a login shell, which would drop a virtual environment from PATH.
# The dependencies come first, so that a change of code rebuilds only the last layers.
WORKDIR /usr/src/sidespin
COPY constraints.txt pyproject.toml ./
RUN pip install --no-cache-dir --constraint constraints.txt uv
RUN --mount=type=cache,target=/root/.cache/uv \
    uv pip install --system --link-mode copy --compile-bytecode --constraint constraints.txt \
    --requirement pyproject.toml --extra cuda --extra server
COPY . .
RUN uv pip install --system --no-cache --compile-bytecode --no-deps . && uv pip check --system

USER 1000
WORKDIR /home/sidespin

# Ray asks the clouds' metadata addresses where it runs, unless its home has this file.
# A volume takes its owner from the folder that it is mounted on.
RUN echo '{}' > ray_bootstrap_config.yaml && mkdir .cache airflow workspace

# The servers do not import sidespin, which would switch their telemetry off. `video` is the GPU's decoder.
# GKE mounts the driver in /usr/local/nvidia, and leaves it to the image to look there.
ENV HOME=/home/sidespin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,video \
    PYTHONUNBUFFERED=1 \
    DVC_NO_ANALYTICS=1 \
    GX_ANALYTICS_ENABLED=false \
    HF_HUB_DISABLE_TELEMETRY=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled://

CMD ["sidespin", "--help"]
