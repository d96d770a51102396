"""Query the available cores, and tune how this process uses memory and threads."""

import ctypes
import gc
import multiprocessing
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# Constants of glibc's `mallopt` and of OpenMP.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
OMP_PAUSE_SOFT = 1

MAX_KEPT_BYTES = 2**29
MAX_KEPT_BLOCK_BYTES = 2**25
GC_THRESHOLD = 100_000


def usable_cores() -> int:
    """Return the number of cores that this process may use. On a cluster, that is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_threads() -> int:
    """Return the number of threads that one computation may use: the cores, or fewer if OMP_NUM_THREADS says so."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    return min(usable_cores(), int(requested)) if requested.isdecimal() and int(requested) else usable_cores()


def keep_freed_memory() -> None:
    """Have glibc keep freed memory. Otherwise each training step faults the pages of its activations in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, MAX_KEPT_BLOCK_BYTES)
        mallopt(M_TRIM_THRESHOLD, MAX_KEPT_BYTES)


def shorten_thread_spinning() -> None:
    """Have the idle threads of OpenBLAS and OpenMP sleep soon. Call this before NumPy or torch is imported.

    By default they spin long after each operation, on cores that our other threads and processes need.
    """
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")  # 2 ** 18 clock cycles
    if "OMP_WAIT_POLICY" not in os.environ:  # which the spin count would override
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")


@contextmanager
def infrequent_gc() -> Iterator[None]:
    """Collect garbage less often in the block. Imports and figures make many small objects, and few large ones."""
    previous = gc.get_threshold()
    if not 0 < previous[0] < GC_THRESHOLD:  # collection is off, or another thread is in here
        yield
        return
    gc.set_threshold(GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*previous)


def end_openmp_threads() -> None:
    """End OpenMP's idle threads. Those that replace them inherit the floating-point mode of that moment."""
    if platform.libc_ver()[0] == "glibc":
        pause = getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)
        if pause:
            pause(OMP_PAUSE_SOFT)


def exit_with_parent() -> None:
    """Block until the parent process ends, even by a kill, and then exit. Run this in a thread of a worker."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
