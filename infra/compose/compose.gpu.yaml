# Gives the Ray worker this machine's GPUs. Needs the NVIDIA Container Toolkit.
#   docker compose -f compose.yaml -f compose.gpu.yaml up --detach

services:
  ray-worker:
    deploy: &gpus
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              # Docker sets NVIDIA_DRIVER_CAPABILITIES from this list. `video` is the GPU's decoder.
              capabilities: [gpu, compute, utility, video]

  # Only if the card has room for the champions beside a training.
  # serve:
  #   deploy: *gpus
