//! Valid calls to start from: those of the functions' own cases, and some that chance would miss.

use doppio::function::__private::{Example, examples};
use doppio::function::ConfigValue;
use doppio::ops::storage::{DbType, DbWriter};
use doppio::prelude::*;
use doppio::proto::{Argument, TensorProto, TensorProtos};

use super::call::Call;
use super::value::{MAKERS, Value};

/// A file of records in the workspace's root folder.
pub(super) const DATABASE: &str = "records";

/// A text file there, with a string and a float on each line.
pub(super) const TEXT_FILE: &str = "lines";

/// Larger cases take long in a debug build, and are there for the kernels' sake.
const MAX_ELEMENTS: usize = 2500;

/// `operator | inputs | number of outputs | arguments`. An input is its type or the operator that
/// makes it, a shape, and perhaps elements to repeat.
const WRITTEN: &str = "
    CheckAtomicBool | CreateAtomicBool[] | 1 |
    ConditionalSetAtomicBool | CreateAtomicBool[] bool[] | 0 |
    AtomicIter | CreateMutex[] int64[1] | 1 |
    AtomicFetchAdd | CreateMutex[] int32[] int32[] | 2 |
    AtomicFetchAdd64 | CreateMutex[] int64[] int64[] | 2 |
    CheckCounterDone | CreateCounter[] | 1 |
    CountDown | CreateCounter[] | 1 |
    CountUp | CreateCounter[] | 1 |
    ResetCounter | CreateCounter[] | 1 |
    RetrieveCount | CreateCounter[] | 1 |
    CreateTreeCursor | | 1 | fields=[a:lengths,a:values]
    ResetCursor | CreateTreeCursor[] | 0 |
    GetCursorOffset | CreateTreeCursor[] | 1 |
    ReadNextBatch | CreateTreeCursor[] int32[2]1,2 float32[3,2] | 2 | batch_size=2
    ComputeOffset | CreateTreeCursor[] int32[2]1,2 float32[3,2] | 1 |
    SortAndShuffle | CreateTreeCursor[] int32[2]1,2 float32[3,2] | 1 | sort_by_field_idx=0
    ReadRandomBatch | CreateTreeCursor[] int64[2]1,0 int64[3,2]0,0,1,1,2,3 int32[2]1,2 float32[3,2] | 2 |
    CheckDatasetConsistency | int32[2]1,2 float32[3,2] | 0 | fields=[a:lengths,a:values]
    PackRecords | int32[2]1,2 float32[3,2] | 1 | fields=[a:lengths,a:values]
    UnPackRecords | string[0] float32[3,2] | 1 | fields=[a]
    AtomicAppend | CreateMutex[] float32[2,3] float32[1,3] | 1 |
    TrimDataset | int32[3]1 float32[3,2] | 2 | fields=[a:lengths,a:values] multiple_of=2
    LastNWindowCollector | float32[2,3] int32[]2 float32[3,3] | 2 | num_to_collect=4
    ReservoirSampling | float32[2,3] int64[]2 float32[3,3] CreateMutex[] | 2 | num_to_collect=4
    IndexGet | LongIndexCreate[] int64[3]7,8 | 1 |
    IndexFreeze | LongIndexCreate[] | 1 |
    IndexSize | LongIndexCreate[] | 1 |
    IndexStore | LongIndexCreate[] | 1 |
    IndexLoad | LongIndexCreate[] int64[2]7,8 | 1 |
    KeyValueToMap | int64[2]7,8 int32[2] | 1 |
    MapToKeyValue | CreateMap[] | 2 |
    CollectTensor | CreateTensorVector[2] float32[2] | 1 | num_to_collect=2
    TensorVectorSize | CreateTensorVector[2] | 1 |
    ConcatTensorVector | CreateTensorVector[2] | 1 |
    CreateTextFileReader | | 1 | filename=lines field_types=[4,1]
    TextFileReaderRead | CreateTextFileReader[] | 2 | batch_size=2
    TimerGet | TimerBegin[] | 1 |
    TimerEnd | TimerBegin[] | 0 |
    TimerGetAndEnd | TimerBegin[] | 1 |
    StatRegistryUpdate | string[2] int64[2] | 0 |
    HasScope | CreateScope[] | 1 |
    CloseRebatchingQueue | CreateRebatchingQueue[2] | 0 |
    CloseBlobsQueue | CreateBlobsQueue[2] | 0 |
    DequeueBlobs | CreateBlobsQueue[2] | 1 |
    SafeDequeueBlobs | CreateBlobsQueue[2] | 2 |
    EnqueueBlobs | CreateBlobsQueue[2] float32[2] | 1 |
    SafeEnqueueBlobs | CreateBlobsQueue[2] float32[2] | 2 |
    WeightedSampleDequeueBlobs | CreateBlobsQueue[2] CreateBlobsQueue[2] | 2 | weights=[1.0,2.0]
    DequeueRebatchingQueue | CreateRebatchingQueue[2] | 1 |
    EnqueueRebatchingQueue | CreateRebatchingQueue[2] float32[3,2] | 0 | enqueue_batch=1
    If | bool[] | 0 | then_net=net else_net=net
    While | bool[]0 | 0 | loop_net=net
    Do | CreateScope[] | 1 | net=net
    Save | float32[2,3] CreateCounter[] | 0 | db=saved db_type=minidb
    Load | | 1 | db=saved db_type=minidb load_all=1
    Checkpoint | int64[1] float32[2] | 0 | db=saved%05d db_type=minidb every=1
    CreateDB | | 1 | db=records db_type=minidb
    DBExists | | 1 | db_name=records db_type=minidb
    TensorProtosDBInput | CreateDB[] | 1 | batch_size=2
    ImageInput | | 2 | db=pictures batch_size=2 scale=3 crop=2 mirror=1 color_jitter=1
    ONNXModel | float32[3,2] | 1 | path=xor.onnx
    ConstantFill | int64[2]2,3 | 1 | input_as_shape=1 value=1.0
    GaussianFill | | 1 | shape=[2,3]
    MSRAFill | | 1 | shape=[2,3]
    XavierFill | | 1 | shape=[2,3]
    UniformIntFill | int64[2]2,3 int32[]0 int32[]5 | 1 | input_as_shape=1
    GivenTensorFill | | 1 | shape=[1,2] values=[1.0,2.0]
    GivenTensorIntFill | | 1 | shape=[1,2] values=[1,0]
    GivenTensorByteStringToUInt8Fill | | 1 | shape=[2] values=[ab]
    GivenTensorStringFill | | 1 | shape=[2] values=[a,b]
    Range | int32[]0 int32[]9 int32[]2 | 1 |
    Reshape | float32[2,3] | 2 | shape=[0,-1,1]
    Reshape | float32[2,3] int64[2]3,2 | 2 |
    Squeeze | float32[2,1,3] | 1 | dims=[1]
    ExpandDims | float32[2,3] | 1 | dims=[0,3]
    PrependDim | float32[4,3] | 1 | dim_size=2
    SampleAs | float32[3,2] int32[3]1,0 | 1 |
    ATen | float32[2,3] int64[2]1,0 int64[2,1]2,-1 | 1 | operator=index
    ATen | float32[4,3] int64[3]1,0 int64[2]0,2 | 4 | operator=embedding_bag mode=2
    ATen | float32[2,3] uint8[2]1,0 float32[3] | 1 | operator=index_put accumulate=1
    ATen | float32[2,3] int64[2]1,0 float32[2,2] | 1 | operator=index_copy dim=1
    ATen | float32[2,3] int64[2,2]1,0 float32[2,3] | 1 | operator=scatter dim=1
    ATen | float32[4,2,3] float32[2,3,2] float32[2] | 1 | operator=conv_tbc pad=1
    ATen | float32[2,5] | 1 | operator=unfold dimension=1 size=2 step=2
    ATen | float32[2,3] | 2 | operator=max dim=1 keepdim=0
    ATen | int32[2,3] | 2 | operator=sort dim=0
    ATen | int32[2,3] | 1 | operator=sum dim=[0]
    ATen | int32[2,3] int64[3] | 1 | operator=pow
    ATen | float32[2,3] float32[3] float32[3] | 1 | operator=layer_norm normalized_shape=[3]
    ATen | float32[2,4,3] float32[4] float32[4] | 1 | operator=group_norm num_groups=2
    ATen | float32[2,3] float32[3] | 1 | operator=cosine_similarity dim=1
    Split | float32[2,3] int32[2]1,2 | 2 | axis=1
    Slice | float32[4,3] int32[2]1,0 int32[2]3,-1 | 1 |
    Tile | float32[2,3] int32[1]2 int32[1]1 | 1 |
    Expand | float32[2,1] int64[3]4,2,3 | 1 |
    TopK | float32[2,5] | 3 | k=2
    OneHot | int64[3]0,2 int64[]4 | 1 |
    ScatterAssign | float32[4,3] int32[2]0,3 float32[2,3] | 1 |
    ScatterWeightedSum | float32[4,3] float32[1] int32[2]0,3 float32[2,3] float32[1] | 1 |
    SparseToDense | int32[2]0,3 float32[2,5] float32[4,5] | 1 |
    UnsortedSegmentSum | float32[3,2] int32[3]0,4 | 1 |
    UnsortedSegmentWeightedSum | float32[3,2] float32[3] int32[3]0,4 | 1 |
    SortedSegmentRangeMax | float32[3,2] int32[3]0,0,1 | 1 |
    SortedSegmentWeightedSum | float32[3,2] float32[3] int32[3]0,0,1 | 1 |
    SparseSortedSegmentSum | float32[4,2] int64[3]3,1 int32[3]0,0,1 | 1 |
    SparseSortedSegmentWeightedSum | float32[4,2] float32[3] int64[3]3,1 int32[3]0,0,1 | 1 |
    SparseUnsortedSegmentWeightedSum | float32[4,2] float32[3] int64[3]3,1 int32[3]2,0 | 1 |
    SparseUnsortedSegmentWeightedSumGradient | float32[3] float32[4,2] int32[3]2,0 | 1 |
    SparseSortedSegmentWeightedSumGradient | float32[3] float32[4,2] int32[3]0,0,1 | 1 |
    SparseLengthsSumSparseLookup | int64[3]2,1,0 int32[2]2,1 int32[3]0,-1,1 float32[3] | 3 |
    LengthsWeightedSumWithMainInputGradient | float32[3] float32[2,4] int32[2]2,1 float32[3,4] | 2 |
    GatherFused8BitRowwise | uint8[3,12] int32[2]2,0 | 1 |
    LengthsGather | float32[3,2] int32[2]2,1 int32[3]1,0 | 1 |
    LengthsPad | float32[3,2] int32[2]2,1 | 1 | target_length=3
    LengthsTopK | float32[3] int32[2]2,1 | 2 | k=2
    FlexibleTopK | float32[2,3] int64[2]2,1 | 2 |
    GatherRanges | float32[4] int32[2,2,2]0,2,1,1 | 2 |
    GatherRangesToDense | float32[4] int32[2,2,2]0,2,1,1 int64[4]3,1 | 2 | lengths=[2,1]
    SegmentOneHot | int32[2]2,1 int64[3]0,2 int64[]4 | 1 |
    SplitByLengths | float32[2,3] int32[2]1,2 | 2 |
    NumpyTile | float32[2,3] int64[2]2,3 | 1 |
    Scatter | float32[2,3] int64[2,1]2,0 float32[2,1] | 1 |
    CopyRowsToTensor | float32[4,3] int64[2]0,3 float32[3] | 1 |
    BooleanMask | float32[3,2] bool[3]1,0 | 2 |
    BooleanMaskLengths | int32[2]2,1 bool[3]1,0 | 1 |
    BooleanUnmask | bool[3]1,0 float32[2] bool[3]0,1 float32[1] | 1 |
    BatchSparseToDense | int32[2]2,1 int64[3]0,2 float32[3] | 1 | dense_last_dim=4
    SparseToDenseMask | int64[3]7,2 float32[3,2] float32[2] int32[2]2,1 | 2 | mask=[2,7]
    SparseDropoutWithReplacement | int64[3] int32[2]2,1 | 2 | ratio=0.5
    SparseItemwiseDropoutWithReplacement | int64[3] int32[2]2,1 | 2 | ratio=0.5
    MergeIdLists | int32[2]2,1 int64[3]5,1 int32[2]1,0 int64[1] | 2 |
    MergeDenseFeatureTensors | float32[3,2] bool[3,2]1,0 | 3 | feature_ids=[4,5]
    MergeSingleScalarFeatureTensors | float32[2] bool[2]1,0 float32[2] bool[2]1 | 3 | feature_ids=[4,5]
    MergeSingleListFeatureTensors | int32[2]2,0 float32[2] bool[2]1,0 | 4 | feature_ids=[4]
    MergeSingleMapFeatureTensors | int32[2]2,0 int64[2] float32[2] bool[2]1,0 | 5 | feature_ids=[4]
    MergeMultiScalarFeatureTensors | int32[2]2,1 int64[3] float32[3] | 3 |
    MergeMultiListFeatureTensors | int32[2]2,1 int64[3] int32[3]2 float32[6] | 4 |
    MergeMultiMapFeatureTensors | int32[2]2,1 int64[3] int32[3]2 int64[6] float32[6] | 5 |
    MergeSingleScalarFeatureTensorsGradient | bool[2]1,0 float32[1] | 1 |
    MergeSingleListFeatureTensorsGradient | int32[2]2,0 bool[2]1,0 float32[2] | 1 |
    MergeSingleMapFeatureTensorsGradient | int32[2]2,0 bool[2]1,0 float32[2] | 1 |
    MergeMultiScalarFeatureTensorsGradient | int32[2]2,1 float32[3] | 1 |
    MergeMultiListFeatureTensorsGradient | int32[2]2,1 int32[3]2 float32[6] | 1 |
    MergeMultiMapFeatureTensorsGradient | int32[2]2,1 int32[3]2 float32[6] | 1 |
    LengthsPartition | int32[2]2,1 int64[3]4,3 float32[3,2] | 6 |
    GatherByKey | int64[3]4,3 float32[2,2] float32[1,2] | 1 |
    KeySplit | int64[3]1,0 | 2 | categorical_limit=2
    SequenceMask | float32[2,3] int32[2]2,1 | 1 | mode=sequence
    SequenceMask | float32[2,3,3] | 1 | mode=upper batch=0 axis=2
    RecurrentNetworkBlobFetcher | RecurrentNetwork[2,2,1] | 1 |
    DiagonalFill | | 1 | shape=[3,2] value=1.0
    UniqueUniformFill | float32[3] int32[2]2,9 | 1 | min=0 max=9
    APMeter | float32[3,2] int32[3,2]1,0,0 | 1 |
    HuffmanTreeHierarchy | int64[4]1,0,1 | 1 | num_classes=3
    HSoftmax | float32[2,3] float32[2,3] float32[2] int32[2]0 | 2 | hierarchy=\x12\x04\x12\x02\x10\x02
    HSoftmaxSearch | float32[2,3] float32[2,3] float32[2] | 2 | tree=
    BBoxTransform | float32[3,5]0,1,2,8,9 float32[3,8]0.1,-0.2 float32[1,3]20,20,1 | 2 |
    BBoxTransform | float32[2,6]0,5,5,4,3,30 float32[2,5]0.1,-0.2 float32[1,3]20,20,1 | 1 | rotated=1
    BoxWithNMSLimit | float32[3,2]0.9,0.5,0.2 float32[3,8]1,2,8,9,3,3,7,9 float32[1]3 | 6 |
    BoxWithNMSLimit | float32[3,2]0.9,0.5,0.2 float32[3,10]5,5,4,3,30 | 3 | rotated=1 soft_nms_enabled=1
    GenerateProposals | float32[1,2,3,3]0.9,0.5 float32[1,8,3,3]0.1 float32[1,3]60,60,1 float32[2,4]0,0,20,20 | 2 |
    GenerateProposals | float32[1,2,3,3]0.9,0.5 float32[1,10,3,3]0.1 float32[1,3]60,60,1 float32[2,5]9,9,20,20,30 | 2 |
    CollectRpnProposals | float32[3,5]0,1,2,8,9 float32[3] | 1 | rpn_min_level=2 rpn_max_level=2
    DistributeFpnProposals | float32[3,5]0,1,2,8,9 | 5 |
    CollectAndDistributeFpnRpnProposals | float32[3,5]0,1,2,8,9 float32[3] | 6 | rpn_max_level=2
    HeatmapMaxKeypoint | float32[2,3,5,5]0,1,3,2 float32[2,4]1,2,8,9 | 1 | should_output_softmax=1
    PackedInt8BGRANHWCToNCHWCStylizerPreprocess | uint8[1,2,5,4] float32[3] | 1 |
    BRGNCHWCToPackedInt8BGRAStylizerDeprocess | float32[1,3,2,5] float32[3] | 1 |
    Int8Add | quantized[2,3] quantized[2,3] | 1 |
    Int8Sum | quantized[2,3] quantized[2,3] quantized[2,3] | 1 |
    Int8AveragePool | quantized[1,4,5,3] | 1 | order=NHWC kernel=2 stride=1 pad=1
    Int8MaxPool | quantized[1,4,5,3] | 1 | order=NHWC kernel=2 stride=1 pad=1
    Int8Conv | quantized[1,4,5,3] quantized[6,2,2,3] bias[6] | 1 | order=NHWC kernel=2 stride=1 pad=1
    Int8Conv | quantized[1,4,5,6] quantized[6,3,3,1] bias[6] | 1 | order=NHWC kernel=3 group=6
    Int8ConvTranspose | quantized[1,4,5,3] quantized[3,2,2,6] bias[6] | 1 | order=NHWC kernel=2 stride=2
    Int8FC | quantized[2,3] quantized[4,3] bias[4] | 1 |
    Int8FC | quantized[2,3] float32[4,3] float32[4] | 1 | quantize_channelwise=1
    Int8FCPackWeight | float32[4,3] float32[4] | 2 | in_scale=0.5
    Int8LSTMUnit | quantized[1,2,3] quantized[1,2,3] quantized[1,2,12] int32[2]1 int32[1]0 | 2 |
    Int8RoIAlign | quantized[1,4,5,3] float32[2,5]0,0,0,2,3 | 1 | order=NHWC pooled_h=2
    Int8ResizeNearest | quantized[1,4,5,3] | 1 | output_size=[2,7]
    Int8GroupNorm | quantized[1,4,5,3] float32[4] float32[4] | 1 | group=2
    Int8SpatialBN | quantized[1,4,5,3] float32[4] float32[4] float32[4] float32[4] | 1 | is_test=1
    Int8Concat | quantized[2,3] quantized[2,4] | 2 | axis=1
    Int8Flatten | quantized[2,3] | 1 |
    Int8Gather | quantized[2,3] int32[4]0,1 | 1 |
    Int8Reshape | quantized[2,3] | 2 | shape=[-1,2]
    Int8Slice | quantized[2,3] | 1 | dim=1 start_idx=1
    Int8Relu | quantized[2,3] | 1 |
    Int8LeakyRelu | quantized[2,3] | 1 | alpha=0.25
    Int8Sigmoid | quantized[2,3] | 1 |
    Int8Softmax | quantized[2,3] | 1 |
    Int8Tanh | quantized[2,3] | 1 |
    Int8GivenTensorFill | | 1 | shape=[1,2] values=ab Y_scale=0.5 Y_zero_point=3
    Int8GivenIntTensorFill | | 1 | shape=[1,2] values=[4,5] Y_scale=0.5 Y_zero_point=0
";

pub(super) fn calls() -> Vec<Call> {
    let small = |example: &Example| example.inputs.iter().all(|input| input.len() <= MAX_ELEMENTS);
    let mut examples = examples().unwrap();
    // Cases are registered in the linker's order.
    examples.sort_by(|a, b| a.function.cmp(&b.function));
    let recurrent = [
        format!("RecurrentNetwork | float32[2,2,1] float32[1] | 2 | {}", running_sum("x0", "y0")),
        format!(
            "RecurrentNetworkGradient | float32[2,2,1] float32[2,2,1] float32[1] float32[2,2,1] \
             RecurrentNetwork[2,2,1] | 2 | {}",
            running_sum("x1", "x3")
        ),
    ];
    let written =
        WRITTEN.trim().lines().chain(recurrent.iter().map(String::as_str)).map(parse_call);
    written.chain(examples.into_iter().filter(small).map(call_of)).collect()
}

/// The arguments of a recurrent network that adds up the steps of `sequence`.
pub(super) fn running_sum(sequence: &str, sums: &str) -> String {
    format!(
        "step_net=op{{type:'Add',input:'old',input:'now',output:'new'}} backward_step_net=net
         recurrent_states=[state] initial_recurrent_state_ids=[1] outputs_with_grads=[0]
         link_internal=[old,new,now] link_external=[state,state,{sequence}] link_offset=[0,1,0]
         alias_src=[state] alias_dst=[{sums}] alias_offset=[1]
         backward_link_internal=[grad,grad,grad] backward_link_offset=[1,0,0]
         backward_link_external=[state_grad,state_grad,{sequence}_grad]"
    )
}

pub(super) fn write_database(workspace: &Workspace) {
    let record = TensorProto::from_tensor(&Tensor::zeros(DType::F32, &[2]).unwrap()).unwrap();
    let mut writer =
        DbWriter::create(workspace.root_folder().join(DATABASE), DbType::MiniDb).unwrap();
    writer.put(b"0", TensorProtos::new([record]).to_binary()).unwrap();
    writer.commit().unwrap();
    write_pictures(workspace);
    std::fs::write(workspace.root_folder().join(TEXT_FILE), "one\t1\ntwo\t2\n").unwrap();
    let model = include_bytes!("../../../../../docs/examples/xor.onnx");
    std::fs::write(workspace.root_folder().join("xor.onnx"), model).unwrap();
    workspace.feed("y0", Tensor::scalar(1.0f32));
    let save = OperatorDef::new("Save", ["y0"], OperatorDef::NO_BLOBS);
    workspace
        .run_operator_once(&save.with_arg("db", "saved").with_arg("db_type", "minidb"))
        .unwrap();
}

fn write_pictures(workspace: &Workspace) {
    let fields = [Tensor::zeros(DType::U8, &[4, 5, 3]).unwrap(), Tensor::scalar(1)];
    let record = TensorProtos::new(fields.map(|field| TensorProto::from_tensor(&field).unwrap()));
    let mut writer =
        DbWriter::create(workspace.root_folder().join("pictures"), DbType::MiniDb).unwrap();
    writer.put(b"0", record.to_binary()).unwrap();
    writer.commit().unwrap();
}

fn call_of(example: Example) -> Call {
    let inputs = example.inputs.iter().map(Value::of).collect();
    let mut call = Call::new("Function", inputs, example.output_shapes.len());
    call.op.set_arg("function", example.function);
    call.op.arg.extend(example.config.iter().map(|(key, value)| argument_of(key, value)));
    for (index, shape) in example.output_shapes.iter().enumerate() {
        call.op.set_arg(&format!("output_shape_{index}"), shape);
    }
    call
}

fn argument_of(name: &str, value: &ConfigValue) -> Argument {
    match value {
        ConfigValue::Bool(flag) => Argument::new(name, *flag),
        ConfigValue::Int(int) => Argument::new(name, *int),
        ConfigValue::Float(float) => Argument::new(name, *float as f32),
        ConfigValue::Text(text) => Argument::new(name, text.as_str()),
        ConfigValue::List(items) => list(name, items.iter().map(|item| argument_of(name, item))),
        _ => unreachable!("the arms above name every variant; the enum is only marked as open"),
    }
}

fn list(name: &str, items: impl Iterator<Item = Argument>) -> Argument {
    let mut list = Argument::new(name, Argument::default());
    for item in items {
        list.ints.extend(item.i);
        list.floats.extend(item.f);
        list.strings.extend(item.s);
    }
    list
}

fn parse_call(line: &str) -> Call {
    let [op_type, inputs, outputs, arguments] = Vec::from_iter(line.split('|').map(str::trim))[..]
    else {
        panic!("expected four columns: {line}")
    };
    let inputs = inputs.split_whitespace().map(parse_input).collect();
    let mut call = Call::new(op_type, inputs, outputs.parse().unwrap());
    call.op.arg = parse_arguments(arguments);
    call
}

fn parse_input(text: &str) -> Value {
    fn numbers<T: std::str::FromStr>(text: &str) -> Vec<T> {
        text.split(',').flat_map(str::parse).collect()
    }
    let [kind, shape, elements] = Vec::from_iter(text.split(['[', ']']))[..] else {
        panic!("expected a shape: {text}")
    };
    let value = Value::new(
        DType::from_name(kind).unwrap_or(DType::F32),
        &numbers(shape),
        &numbers(elements),
    );
    let maker = match kind {
        "quantized" => Some("Int8GivenTensorFill"),
        "bias" => Some("Int8GivenIntTensorFill"),
        _ => MAKERS.into_iter().find(|&maker| maker == kind),
    };
    Value { maker, ..value }
}

/// Reads `name=value` pairs.
pub(super) fn parse_arguments(text: &str) -> Vec<Argument> {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').expect(pair));
    pairs.map(|(name, value)| parse_argument(name, value)).collect()
}

fn parse_argument(name: &str, text: &str) -> Argument {
    match (text.parse::<i64>(), text.parse::<f32>(), text.strip_prefix('[')) {
        (Ok(int), ..) => Argument::new(name, int),
        (_, Ok(float), _) => Argument::new(name, float),
        (.., Some(items)) => list(
            name,
            items.trim_end_matches(']').split(',').map(|item| parse_argument(name, item)),
        ),
        _ if text == "net" => Argument::new(name, NetDef::new("inner")),
        _ => Argument::new(name, text),
    }
}
