"""What each task's pod gets: image, credentials, retries and hardware."""

from collections.abc import Callable
from typing import Any

from kfp import dsl, kubernetes

from sidespin.compute.resources import uses_gpus
from sidespin.kubeflow.runtime import PAUSE_SECONDS, RETRIES, SECRET_FOLDER
from sidespin.settings import Settings
from sidespin.steps import Step

SECRET = "sidespin"
"""The Secret in the namespace of the runs. It is optional, as a pod may have a cloud role instead."""

_GPU = "nvidia.com/gpu"
_LONGEST_SECONDS = 24 * 3600
_ALL_TRIES_SECONDS = 7 * 24 * 3600
"""Argo counts this from the first try's start, waits for nodes included, and then kills a running retry."""


def component(function: Callable[..., Any], image: str, step: Step | None = None) -> Callable[..., Any]:
    """The function as a component. Given a step, it takes that step's name."""
    made = dsl.component(function, base_image=image, install_kfp_package=False)
    if step:
        made.component_spec.name, made.component_spec.description = step.name, step.summary

    def task_of(**inputs: Any) -> dsl.PipelineTask:
        task = made(**inputs)
        # Kubeflow's cache cannot see the store or the inbox change. The steps have their own.
        task.set_caching_options(False)
        # No `policy`: backends before 2.18 refuse a pipeline that has one.
        task.set_retry(RETRIES, f"{PAUSE_SECONDS}s", backoff_max_duration=f"{_ALL_TRIES_SECONDS}s")
        task.set_cpu_request("500m").set_memory_request("2Gi")
        kubernetes.set_timeout(task, _LONGEST_SECONDS)
        return kubernetes.use_secret_as_volume(task, SECRET, SECRET_FOLDER.as_posix(), optional=True)

    return task_of


def make_room_for_ray(task: dsl.PipelineTask, step: Step, settings: Settings) -> None:
    """Size the pod of a step that starts Ray inside it."""
    gpus = _gpus(step, settings)
    # A GPU's share of a common node, which has 8 cores and 32 GiB for each. Ray counts the limits.
    cpus, memory = (str(7 * gpus), f"{28 * gpus}Gi") if gpus else ("4", "12Gi")
    task.set_cpu_request(cpus).set_cpu_limit(cpus).set_memory_request(memory).set_memory_limit(memory)
    # A container's own /dev/shm is too small for Ray's object store and for NCCL.
    kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", medium="Memory", size_limit="2Gi")
    if gpus:
        task.set_accelerator_type(_GPU).set_accelerator_limit(gpus)
        kubernetes.add_toleration(task, _GPU, operator="Exists", effect="NoSchedule")


def _gpus(step: Step, settings: Settings) -> int:
    compute = settings.compute
    # A pod has only the GPUs that it asks for, so the profile decides what `auto` finds.
    if not uses_gpus(settings, compute, available=int(settings.profile == "cuda")):
        return 0
    tasks = 1 if step.devices == "own" else compute.lanes or 1
    return tasks * (compute.workers if step.devices == "per_worker" else 1)
