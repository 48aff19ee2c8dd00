"""What scripts that are written for GPUs need on the CPU."""

import os
import sys

import numpy as np
import pytest

from doppio import core, dyndep, muji, workspace


@pytest.mark.parametrize("affix", ["", "_reduced"])
@pytest.mark.parametrize("gpus", [1, 2, 5])
def test_every_gpu_gets_the_sum(monkeypatch, gpus, affix):
    monkeypatch.setenv("DOPPIO_CUDA_ON_CPU", "1")
    blobs = [f"gpu_{gpu}/x" for gpu in range(gpus)]
    for gpu, blob in enumerate(blobs):
        workspace.FeedBlob(blob, np.float32([gpu, 1]), muji.OnGPU(gpu))
    net = core.Net("allreduce")
    with core.NameScope("elsewhere"):
        sums = muji.Allreduce(net, blobs, affix)
    workspace.RunNetOnce(net)
    assert [str(blob) for blob in sums] == [blob + affix for blob in blobs]
    devices = {op.output[0]: op.device_option.device_id for op in net.Proto().op}
    for gpu, blob in enumerate(sums):
        assert workspace.FetchBlob(blob).tolist() == [sum(range(gpus)), gpus]
        assert devices.get(str(blob), 0) == gpu


def test_a_gpu_is_the_cpu_only_on_request(monkeypatch):
    monkeypatch.setenv("DOPPIO_CUDA_ON_CPU", "0")
    with pytest.raises(RuntimeError, match=r"(?i)cuda"):
        workspace.FeedBlob("x", np.float32([1]), muji.OnGPU(999))


def test_a_search_for_detectrons_library_succeeds():
    paths = [os.path.join(folder, "lib", "libcaffe2_detectron_ops_gpu.so") for folder in sys.path]
    found = next(filter(os.path.exists, paths))
    dyndep.InitOpsLibrary(found)
    assert found in dyndep.GetImportedOpsLibraries()
