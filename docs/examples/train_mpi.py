"""Fits a line on any number of ranks: `mpirun -n 2 python train_mpi.py`. A second run resumes."""

import numpy as np

from doppio import brew, model_helper, mpi, optimizer, workspace

model = model_helper.ModelHelper("line")
error = model.SquaredL2Distance([brew.fc(model, "x", "fit", 1, 1), "y"], "error")
model.AddGradientOperators([model.AveragedLoss(error, "loss")])
mpi.parallelize(model)
optimizer.build_sgd(model, 0.1, momentum=0.9)

workspace.RunNetOnce(model.param_init_net)
checkpoint = mpi.Checkpoint("line.minidb", model)
resumed = checkpoint.resume()

batches = np.random.default_rng(0).normal(size=(25, 16, 1)).astype(np.float32)
for _ in range(10):
    for x in mpi.in_step(batches[mpi.rank() :: mpi.size()]):
        workspace.FeedBlob("x", x)
        workspace.FeedBlob("y", 2 * x + 1)
        workspace.RunNetOnce(model.net)
    checkpoint.save()

if mpi.rank() == 0:
    slope, offset = (workspace.FetchBlob(name).item() for name in ("fit_w", "fit_b"))
    print(f"{'resumed' if resumed else 'started'}: y = {slope:.2f} x + {offset:.2f}")
