"""Vertex's machine types. A GPU comes only in certain numbers, each on certain machines."""

from typing import NamedTuple

from towerline.errors import TowerlineError


class Machine(NamedTuple):
    name: str
    cpu: int
    memory_gb: float
    gpus: int


def _n1(cores: tuple[int, ...], gpus: int) -> list[Machine]:
    return [
        Machine(f"n1-{kind}-{cpu}", cpu, cpu * memory, gpus)
        for cpu in cores
        for kind, memory in (("standard", 3.75), ("highmem", 6.5))
    ]


def _by_gpu(family: str, cpu: int, memory_gb: int) -> list[Machine]:
    return [Machine(f"{family}-{n}g", cpu * n, memory_gb * n, n) for n in (1, 2, 4, 8)]


_WITHOUT_GPU = _n1((4, 8, 16, 32, 64, 96), 0)
_L4_BY_CORES = {4: 1, 8: 1, 12: 1, 16: 1, 32: 1, 24: 2, 48: 4, 96: 8}
# Left out: P4, P100 and V100, which the image's cuDNN no longer supports, and the Arm GB200.
VERTEX_GPUS = {
    "NVIDIA_A100_80GB": _by_gpu("a2-ultragpu", 12, 170),
    "NVIDIA_B200": [Machine("a4-highgpu-8g", 224, 3968, 8)],
    "NVIDIA_H100_80GB": _by_gpu("a3-highgpu", 26, 234),
    "NVIDIA_H100_MEGA_80GB": [Machine("a3-megagpu-8g", 208, 1872, 8)],
    "NVIDIA_H200_141GB": [Machine("a3-ultragpu-8g", 224, 2952, 8)],
    "NVIDIA_L4": [Machine(f"g2-standard-{c}", c, 4 * c, n) for c, n in _L4_BY_CORES.items()],
    "NVIDIA_RTX_PRO_6000": [
        Machine(f"g4-standard-{48 * n}", 48 * n, 180 * n, n) for n in (1, 2, 4, 8)
    ],
    "NVIDIA_TESLA_A100": [*_by_gpu("a2-highgpu", 12, 85), Machine("a2-megagpu-16g", 96, 1360, 16)],
    "NVIDIA_TESLA_T4": [
        *_n1((4, 8, 16, 32), 1),
        *_n1((4, 8, 16, 32), 2),
        *_n1((4, 8, 16, 32, 64, 96), 4),
    ],
}


def smallest_machine(cpu: float, memory_gb: int, gpu_type: str | None, gpus: int) -> str:
    if gpu_type and gpu_type not in VERTEX_GPUS:
        raise TowerlineError(
            f"--gpu-type: on Vertex the image runs on {', '.join(VERTEX_GPUS)}; not '{gpu_type}'"
        )
    offered = VERTEX_GPUS[gpu_type] if gpu_type else _WITHOUT_GPU
    if not (machines := [machine for machine in offered if machine.gpus == gpus]):
        counts = ", ".join(map(str, sorted({machine.gpus for machine in offered})))
        raise TowerlineError(f"--gpus: a Vertex machine has {counts} of {gpu_type}, not {gpus}")
    for machine in machines:
        if machine.cpu >= cpu and machine.memory_gb >= memory_gb:
            return machine.name
    largest = machines[-1]
    raise TowerlineError(
        f"platform.steps: {cpu:g} cores and {memory_gb} GB fit no Vertex machine with {gpus} GPUs; "
        f"the largest, {largest.name}, has {largest.cpu} and {largest.memory_gb:g}"
    )
