// Every kernel, as one module. `cargo xtask codegen` compiles it to ../src/generated/kernels.ptx.

#include "common.cuh"
#include "half.cuh"
#include "window.cuh"

#include "attention.cu"
#include "cast.cu"
#include "checks.cu"
#include "convolution.cu"
#include "elementwise.cu"
#include "embedding.cu"
#include "loss.cu"
#include "movement.cu"
#include "normalization.cu"
#include "optimizer.cu"
#include "paddle.cu"
#include "pooling.cu"
#include "reduction.cu"
