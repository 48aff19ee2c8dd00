//! What random models are made of.

/// `operator | further inputs | arguments`. An input is `=` for an earlier result, or the shape of a
/// weight, in which `C` is the first input's channels, `W` its width and `M` any number.
pub(super) const LAYERS: &str = "
    Conv | M,C,1,1 M | kernel=1
    Conv | C,C,1,1 | kernel=1
    Conv | C,C,3,3 C | kernel=3 pad=1
    Conv | M,C,3,3 M | kernels=[3,3] pads=[1,1,1,1] strides=[1,1] dilations=[1,1]
    Conv | M,C,2,1 M | kernel_h=2 kernel_w=1 stride=2
    Conv | C,1,3,3 C | kernel=3 legacy_pad=2 group=C
    Conv | M,1,1,W M | kernel=1 order=NHWC
    Conv2D | M,C,1,1 M |
    ConvRelu | C,C,1,1 C | kernel=1
    ConvTranspose | C,M,2,2 M | kernel=2 stride=1
    SpatialBN | C C C C | is_test=1 epsilon=0.01
    SpatialBN | W W W W | is_test=1 order=NHWC
    AffineChannel | C C |
    InstanceNorm | C C | epsilon=0.1
    GroupNorm | C C | group=1 epsilon=0.1
    PRelu | C |
    Mul | C | broadcast=1 axis=1
    Add | C | broadcast=1 axis=1
    Add | C,1,1 |
    Add | = |
    Add | = | broadcast=1
    Sub | = |
    Mul | = |
    Sum | = |
    Sum | = = |
    Max | = |
    Mean | = |
    Concat | = |
    Concat | = = | axis=1
    DepthConcat | = | order=NHWC
    Relu | |
    ReluN | | n=0.5
    Clip | | min=-0.5 max=0.5
    Tanh | |
    Sigmoid | |
    Sin | |
    Scale | | scale=2.0
    MaxPool | | kernel=2
    AveragePool | | global_pooling=1
    AveragePool | | kernel=3 pad=1
    LRN | | size=3 alpha=0.1 beta=0.75
    ChannelShuffle | | group=C
    PadImage | | pad=1 mode=edge
    ResizeNearest | | width_scale=2.0 height_scale=1.0
    UpsampleNearest | |
    MergeDim | |
    PrependDim | | dim_size=1
    FC | M,W M | axis=-1
    FC | 17,W 17 | axis=-1
    FCTransposed | W,16 16 | axis=-1
    MatMul | W,16 | axis_a=-1
    MatMul | 19,W | axis_a=-1 trans_b=1
    LayerNorm | | axis=1
    Split | | axis=1
    TopK | | k=1
    Slice | | starts=[0,0] ends=[-1,1]
    ResizeLike | = |
    FlattenToVec | |
    Squeeze | | dims=[0]
    Flatten | |
    Reshape | | shape=[0,0,-1,1]
    ExpandDims | | dims=[0]
    Transpose | | axes=[0,1,3,2]
    NCHW2NHWC | |
    Softmax | |
    Copy | |
    Alias | |
    StopGradient | |
    Dropout | | is_test=1
";

/// Runs of layers that the passes look for, by how their lines start. After `+`, a layer reads what
/// the one before it does.
pub(super) const MOTIFS: [&str; 12] = [
    "Conv, SpatialBN, Relu",
    "Conv, Mul | C, Add | C",
    "SpatialBN, AffineChannel, Add | C",
    "Conv | C, Conv | C, Add | =, Clip",
    "Conv, Conv | C, Sum, Relu",
    "Conv | M, +Conv | M, Concat | = |",
    "Conv, +Conv, DepthConcat",
    "FC, Relu",
    "MatMul, Clip",
    "Sigmoid, Mul | =",
    "Conv, LRN, Relu",
    "Copy, Copy, Copy",
];

/// Arguments that the passes set or read, and that an operator of the model may carry unasked.
pub(super) const STRAYS: [&str; 9] = [
    "order",
    "axis",
    "broadcast",
    "min",
    "max",
    "group",
    "channel_offset",
    "total_channels",
    "filter_shape",
];
