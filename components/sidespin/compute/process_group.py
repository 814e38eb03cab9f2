"""Joins Ray Train's workers into PyTorch's process group.

Ray's own way opens PyTorch's rendezvous, which asks for no password, on every address of the machine. Here it
listens on the address of Ray's node alone, which for the local Ray is loopback.
"""

import socket
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
from ray.train.torch.config import TorchConfig, _TorchBackend
from torch import distributed

# How long workers wait while rank 0 validates or uploads. Ray Train notices a lost worker by itself.
_TIMEOUT = timedelta(hours=12)

_rendezvous: list[distributed.TCPStore] = []
"""Rank 0 keeps it for as long as it lives."""


@dataclass
class ProcessGroupConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _Backend


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        address, size = worker_group.execute_single(0, open_rendezvous), len(worker_group)
        ray.get(
            [
                worker_group.execute_single_async(
                    rank, join_group, address, backend_config.backend, rank, size
                )
                for rank in range(size)
            ]
        )


def open_rendezvous() -> tuple[str, int]:
    host = ray.util.get_node_ip_address()
    listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    port = listener.getsockname()[1]
    store = distributed.TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    _rendezvous.append(store)
    return host, port


def join_group(address: tuple[str, int], backend: str, rank: int, size: int) -> None:
    store = distributed.TCPStore(*address, timeout=_TIMEOUT)
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_TIMEOUT)
