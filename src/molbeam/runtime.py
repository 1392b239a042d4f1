"""The cores that a molbeam process has, and the settings that suit Python and TensorFlow to its work."""

import gc
import os
from pathlib import Path


def allowed_cores() -> int:
    """What the affinity mask and the container's CPU quota leave."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(cores, round(int(quota) / int(period))))
    except (OSError, ValueError):
        return cores


def configure() -> None:
    """Call before TensorFlow is imported. A variable that the user has set is left alone."""
    # Full collections find nothing among the objects that imports create, and took a quarter of their time.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    defaults = {
        # tf.Transform sets this too, but only once TensorFlow has spent a second importing Keras 3.
        "TF_USE_LEGACY_KERAS": "1",
        # oneDNN builds a kernel for each new shape, and no two batches of molecules have the same one.
        "TF_ENABLE_ONEDNN_OPTS": "0",
        # The ops are small, so running several side by side gains more than splitting each.
        "TF_NUM_INTRAOP_THREADS": str(max(1, allowed_cores() // 2)),
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
