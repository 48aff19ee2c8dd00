//! Datasets, collections, indices, maps, statistics, strings and text files.

use doppio_net::WorkspaceExt;
use doppio_proto::OperatorDef;
use doppio_tensor::{ByteString, Element, Tensor};
use doppio_workspace::Workspace;

use crate::storage::{deserialize_blob, serialize_blob};
use crate::testing::{Run, assert_fails, tensor, vector};

const FIELDS: [&str; 4] = ["id", "a:lengths", "a:values:lengths", "a:values:values"];
const COLUMNS: &str = "id a:lengths a:values:lengths a:values:values";

/// An operator whose inputs and outputs are given as words.
fn op(op_type: &str, inputs: &str, outputs: &str) -> OperatorDef {
    OperatorDef::new(op_type, inputs.split_whitespace(), outputs.split_whitespace())
}

fn strings(words: &str) -> Tensor {
    vector(Vec::from_iter(words.split(' ').map(ByteString::from)))
}

#[derive(Default)]
struct Script(Workspace);

impl Script {
    #[track_caller]
    fn run(&self, op: &OperatorDef) {
        self.0.run_operator_once(op).unwrap();
    }

    #[track_caller]
    fn get<T: Element>(&self, name: &str) -> Vec<T> {
        self.0.fetch(name).unwrap().data().unwrap().to_vec()
    }

    fn store_and_load(&self, name: &str) {
        let blob = self.0.blob(name).unwrap();
        let stored = serialize_blob(name, &blob.read()).unwrap();
        *blob.write() = deserialize_blob(&stored, &self.0).unwrap();
    }

    /// The records 10: [[1, 2], [3]], 20: [] and 30: [[4, 5, 6]], and a cursor `c`.
    fn with_dataset() -> Self {
        let script = Self::default();
        let columns = [&[10, 20, 30][..], &[2, 0, 1], &[2, 1, 3], &[1, 2, 3, 4, 5, 6]];
        FIELDS.iter().zip(columns).for_each(|(name, column)| script.0.feed(name, vector(column)));
        script.run(&op("CreateTreeCursor", "", "c").with_arg("fields", FIELDS));
        script
    }

    fn batch(&self) -> [Vec<i32>; 4] {
        ["w", "x", "y", "z"].map(|name| self.get(name))
    }
}

#[test]
fn a_cursor_reads_nested_lists_and_survives_a_checkpoint() {
    let script = Script::with_dataset();
    let read = op("ReadNextBatch", &format!("c {COLUMNS}"), "w x y z").with_arg("batch_size", 2);
    script.run(&read);
    assert_eq!(script.batch(), [&[10, 20][..], &[2, 0], &[2, 1], &[1, 2, 3]]);
    script.store_and_load("c");
    script.run(&read);
    assert_eq!(script.batch(), [&[30][..], &[1], &[3], &[4, 5, 6]]);
    script.run(&read);
    assert!(script.batch().iter().all(Vec::is_empty));

    script.run(&op("ResetCursor", "c", ""));
    script.run(&read.with_arg("batch_size", 4).with_arg("enforce_batch_size", true));
    assert!(script.batch().iter().all(Vec::is_empty));
}

#[test]
fn records_are_read_in_any_order_and_round_again() {
    let script = Script::with_dataset();
    script.0.feed("order", vector([2i64, 0, 1]));
    script.run(&op("ComputeOffset", &format!("c {COLUMNS}"), "offsets"));
    let read = op("ReadRandomBatch", &format!("c order offsets {COLUMNS}"), "w x y z")
        .with_arg("batch_size", 2)
        .with_arg("loop_over", true);
    script.run(&read);
    assert_eq!(script.batch(), [&[30, 10][..], &[1, 2], &[3, 2, 1], &[4, 5, 6, 1, 2, 3]]);
    for expected in [&[20][..], &[30, 10]] {
        script.run(&read);
        assert_eq!(script.get::<i32>("w"), expected);
    }
    script.0.feed("order", vector([3i64]));
    assert_fails(&script.0, &read, "no record 3 among 3");
}

/// The orders are those of Caffe2 1.10.
#[test]
fn shuffling_gives_the_order_of_caffe2() {
    let cases: [(usize, usize, &[i64]); 4] = [
        (7, 1, &[3, 0, 4, 6, 5, 1, 2]),
        (10, 1, &[2, 7, 1, 6, 8, 0, 4, 9, 5, 3]),
        (13, 2, &[6, 7, 5, 4, 1, 0, 10, 11, 9, 8, 2, 3, 12]),
        (50_000, 1, &[7657, 15610, 35781, 37701]),
    ];
    for (count, size, expected) in cases {
        let script = Script::default();
        script.0.feed("x", vector(vec![0; count]));
        script.run(&op("CreateTreeCursor", "", "c").with_arg("fields", ["x"]));
        let shuffle = op("SortAndShuffle", "c x", "order").with_arg("sort_by_field_idx", 0);
        script.run(&shuffle.with_arg("batch_size", size).with_arg("shuffle_size", size));
        assert_eq!(&script.get::<i64>("order")[..expected.len()], expected);
    }
}

#[test]
fn wrong_lengths_are_refused() {
    let script = Script::with_dataset();
    let check = op("CheckDatasetConsistency", COLUMNS, "").with_arg("fields", FIELDS);
    script.run(&check);
    for (lengths, cause) in
        [([2, 1, 4], "add up to 7"), ([2, 1, 2], "5 rows"), ([2, -1, 5], "negative")]
    {
        script.0.feed(FIELDS[2], vector(lengths));
        assert_fails(&script.0, &check, cause);
    }
    assert_fails(
        &script.0,
        &check.with_arg("fields", ["a:values", "a:lengths"]),
        "must come after",
    );
}

#[test]
fn packed_records_can_be_gathered_and_a_dataset_trimmed() {
    let script = Script::with_dataset();
    script.0.feed("order", vector([2, 0]));
    script.run(&op("PackRecords", COLUMNS, "packed").with_arg("fields", FIELDS));
    script.run(&op("Gather", "packed order", "chosen"));
    script.run(&op("UnPackRecords", "chosen", "w x y z").with_arg("fields", FIELDS));
    assert_eq!(script.batch(), [&[30, 10][..], &[1, 2], &[3, 2, 1], &[4, 5, 6, 1, 2, 3]]);
    let trim = op("TrimDataset", "w x y z", "w x y z").with_arg("fields", FIELDS);
    script.run(&trim.with_arg("multiple_of", 3));
    assert!(script.batch().iter().all(Vec::is_empty));
}

#[test]
fn an_append_changes_all_fields_or_none() {
    let script = Script::default();
    script.run(&op("CreateMutex", "", "lock"));
    script.0.feed("a", Tensor::default());
    script.0.feed("b", vector([1]));
    script.0.feed("new", vector([2]));
    script.0.feed("bad", vector([2.0f32]));
    assert_fails(&script.0, &op("AtomicAppend", "lock a b new bad", "a b"), "cannot follow");
    script.run(&op("AtomicAppend", "lock a b new new", "a b"));
    assert_eq!([script.get::<i32>("a"), script.get("b")], [&[2][..], &[1, 2]]);
}

#[test]
fn a_window_keeps_the_last_rows() {
    let script = Script::default();
    script.0.create_blob("window");
    script.0.create_blob("next");
    let collect = op("LastNWindowCollector", "window next x", "window next");
    let steps = [(0..3, &[0, 1, 2][..]), (3..5, &[4, 1, 2, 3]), (5..11, &[7, 8, 9, 10])];
    for (rows, expected) in steps {
        script.0.feed("x", vector(Vec::from_iter(rows)));
        script.run(&collect.clone().with_arg("num_to_collect", 4));
        assert_eq!(script.get::<i32>("window"), expected);
    }
}

#[test]
fn a_reservoir_is_uniform_and_holds_each_id_once() {
    let script = Script::default();
    script.run(&op("CreateMutex", "", "lock"));
    script.run(&op("CreateMap", "", "at").with_arg("key_dtype", "int64"));
    script.0.create_blob("sample");
    script.0.create_blob("ids");
    script.0.feed("seen", Tensor::scalar(0i64));
    script.0.feed("x", vector(Vec::from_iter((0..4000i64).map(|row| row / 2))));
    let sample = op("ReservoirSampling", "sample seen x lock x at ids", "sample seen at ids");
    let seeded = doppio_proto::DeviceOption::default().with_random_seed(1);
    script.run(&sample.with_arg("num_to_collect", 400).with_device(seeded));
    script.run(&op("MapToKeyValue", "at", "keys positions"));

    let mut kept = script.get::<i64>("sample");
    assert_eq!(script.get::<i64>("ids"), kept);
    assert_eq!(script.get::<i64>("seen"), [2000]);
    kept.sort_unstable();
    assert_eq!(script.get::<i64>("keys"), kept);
    assert!((800..1200).contains(&kept[200]), "{}", kept[200]);
}

#[test]
fn lists_sample_the_same_runs() {
    let script = Script::default();
    ["a", "b"].iter().for_each(|list| script.run(&op("CreateTensorVector", "", list)));
    for run in 0..20 {
        script.0.feed("x", vector([run]));
        script.run(&op("CollectTensor", "a b x x", "a b").with_arg("num_to_collect", 3));
    }
    script.run(&op("ConcatTensorVector", "a", "y"));
    script.run(&op("ConcatTensorVector", "b", "z"));
    assert_eq!(script.get::<i32>("y").len(), 3);
    assert_eq!(script.get::<i32>("y"), script.get::<i32>("z"));
}

#[test]
fn an_index_numbers_keys_until_it_is_full_or_frozen() {
    let script = Script::default();
    script.run(&op("StringIndexCreate", "", "index").with_arg("max_elements", 4));
    let get = op("IndexGet", "index keys", "numbers");
    script.0.feed("keys", strings("b a b c"));
    script.run(&get);
    assert_eq!(script.get::<i64>("numbers"), [1, 2, 1, 3]);
    assert_fails(&script.0, &op("IndexLoad", "index keys", "index"), "keys 1 and 3 are the same");
    script.0.feed("keys", strings("d c"));
    assert_fails(&script.0, &get, "is full");

    script.run(&op("IndexFreeze", "index", "index"));
    script.store_and_load("index");
    script.run(&get);
    assert_eq!(script.get::<i64>("numbers"), [0, 3]);
    script.run(&op("IndexStore", "index", "stored"));
    assert_eq!(script.0.fetch("stored").unwrap(), strings("b a c"));
}

#[test]
fn a_map_survives_a_checkpoint() {
    let script = Script::default();
    script.0.feed("keys", vector([9i64, 2, 9]));
    script.0.feed("values", vector([1, 2, 3]));
    script.run(&op("KeyValueToMap", "keys values", "map"));
    script.store_and_load("map");
    script.run(&op("MapToKeyValue", "map", "keys values"));
    assert_eq!(script.get::<i64>("keys"), [2, 9]);
    assert_eq!(script.get::<i32>("values"), [2, 1]);
}

#[test]
fn numbers_and_timers_are_counted_until_they_are_exported() {
    let script = Script::default();
    let put = op("AveragePut", "loss", "").with_arg("magnitude_expand", 10);
    for loss in [0.7f32, 2.0] {
        script.0.feed("loss", Tensor::scalar(loss));
        script.run(&put);
    }
    script.0.feed("loss", Tensor::scalar(f32::NAN));
    assert_fails(&script.0, &put, "is no int64");
    script.run(&op("TimerBegin", "", "timer"));
    script.run(&op("TimerGetAndEnd", "timer", "time"));
    assert_fails(&script.0, &op("TimerGet", "timer", "time"), "is stopped");

    for expected in [[2, 27, 1, script.get("time")[0]], [0; 4]] {
        script.run(&op("StatRegistryExport", "", "names totals times"));
        assert_eq!(script.get::<i64>("totals"), expected);
    }
    let names = "loss/stat_value/count loss/stat_value/sum timer/time_ns/count timer/time_ns/sum";
    assert_eq!(script.0.fetch("names").unwrap(), strings(names));
}

#[test]
fn strings_are_cut_tested_and_joined() {
    let on_words = |op_type| Run::new(op_type, [strings("abcd b")]);
    assert_eq!(on_words("StringPrefix").output(), strings("abc b"));
    assert_eq!(on_words("StringSuffix").arg("length", 2).output(), strings("cd b"));
    assert_eq!(on_words("StringEndsWith").arg("suffix", "cd").output(), vector([true, false]));
    let join = Run::new("StringJoin", [tensor(&[2, 2], [1.5f32, 100.0, 1e-7, 123_456_789.0])]);
    assert_eq!(join.output(), strings("1.5,100, 1e-07,1.23457e+08,"));
    let by_column = join.arg("axis", 1).arg("delimiter", "|");
    assert_eq!(by_column.output(), strings("1.5|1e-07| 100|1.23457e+08|"));
}

#[test]
fn a_text_file_is_read_in_passes_and_its_faults_are_located() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rows.tsv");
    let open = op("CreateTextFileReader", "", "file")
        .with_arg("filename", path.to_str().unwrap())
        .with_arg("field_types", [1, 4])
        .with_arg("num_passes", 2);
    let read = op("TextFileReaderRead", "file", "numbers words").with_arg("batch_size", 3);
    let script = Script::default();
    assert_fails(&script.0, &open, "rows.tsv");

    std::fs::write(&path, "\u{feff}\n1.5\ta\r\n \r\n-2\tb").unwrap();
    script.run(&open);
    script.run(&read);
    assert_eq!(script.0.fetch("words").unwrap(), strings("a b a"));
    for expected in [&[-2.0][..], &[]] {
        script.run(&read);
        assert_eq!(script.get::<f32>("numbers"), expected);
    }
    for (text, cause) in [
        (&b"1\ta\n\n2,b\n"[..], ":3: expected 2 fields with tabs"),
        (b"x\ta\n", ":1: expected float32"),
        (b"1\ta\r2\tb\r", "lines end in `\\r`"),
        (b"\xff\xfe1\0\t\0a\0", "UTF-16"),
    ] {
        std::fs::write(&path, text).unwrap();
        script.run(&open);
        assert_fails(&script.0, &read, cause);
    }

    std::fs::write(&path, "\n\n").unwrap();
    let open = |types: &[i32], passes: i64| {
        let open = op("CreateTextFileReader", "", "file").with_arg("num_passes", passes);
        script
            .run(&open.with_arg("filename", path.to_str().unwrap()).with_arg("field_types", types));
    };
    open(&[1, 4], i64::MAX);
    script.run(&read);
    assert!(script.get::<f32>("numbers").is_empty());
    open(&[4], 1);
    script.run(&op("TextFileReaderRead", "file", "words").with_arg("batch_size", 3));
    assert_eq!(script.0.fetch("words").unwrap().shape(), [2]);
}
