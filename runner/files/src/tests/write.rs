use arrow::array::*;
use arrow::datatypes::Int64Type;

use super::*;

impl Folder {
    pub(super) fn sink(&self, format: Format) -> WriteSpec {
        WriteSpec { path: self.path("out"), format }
    }

    pub(super) fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

pub(super) async fn stage_line(spec: &WriteSpec, job: &str, line: &str, window: Option<(i64, i64)>) -> StagedFile {
    let rows = batch([("line", Arc::new(StringArray::from(vec![line])))]);
    let mut writer = Writer::create(spec, rows.schema(), job, line, window).unwrap();
    writer.write(&rows).await.unwrap();
    let staged = writer.finish().await.unwrap();
    serde_json::from_str(&serde_json::to_string(&staged).unwrap()).unwrap()
}

async fn written(format: Format, rows: &RecordBatch) -> String {
    let folder = Folder::new();
    let spec = folder.sink(format);
    let mut writer = Writer::create(&spec, rows.schema(), "job", "a", None).unwrap();
    writer.write(rows).await.unwrap();
    publish(&spec, "job", &[writer.finish().await.unwrap()]).await.unwrap();
    folder.text("out-00000-of-00001")
}

#[tokio::test]
async fn floats_are_spelled_as_in_python() {
    let floats = [1.0, -0.0, 0.1, 1e-4, 1e-5, 9999999999999998.0, 1e16, 1.5e300, f64::NAN, f64::NEG_INFINITY];
    let finite = "1.0 -0.0 0.1 0.0001 1e-05 9999999999999998.0 1e+16 1.5e+300";
    let rows = batch([("x", Arc::new(Float64Array::from(floats.to_vec())))]);
    assert_eq!(written(Format::Text, &rows).await, format!("{finite} nan -inf ").replace(' ', "\n"));
    let json: String = format!("{finite} NaN -Infinity").split(' ').map(|x| format!("{{\"x\":{x}}}\n")).collect();
    assert_eq!(written(Format::Json, &rows).await, json);
    assert_eq!(read_file(Format::Json, json).await.unwrap().rows.len(), floats.len());
}

#[tokio::test]
async fn every_kind_of_value_is_written() {
    let decimals = Decimal128Array::from(vec![None, Some(1050), None]).with_precision_and_scale(5, 2).unwrap();
    let rows = batch([
        ("s", Arc::new(StringViewArray::from(vec![None, Some("é,\"\n"), None]))),
        ("ok", Arc::new(BooleanArray::from(vec![None, Some(true), None]))),
        ("raw", Arc::new(BinaryArray::from(vec![None, Some(&b"\xff\0"[..]), None]))),
        ("at", Arc::new(TimestampMillisecondArray::from(vec![None, Some(1500), None]).with_timezone("UTC"))),
        ("cost", Arc::new(decimals)),
        ("none", Arc::new(NullArray::new(3))),
    ])
    .slice(1, 2);
    let json = r#"{"s":"é,\"\n","ok":true,"raw":"/wA=","at":"1970-01-01T00:00:01.500Z","cost":10.50,"none":null}
{"s":null,"ok":null,"raw":null,"at":null,"cost":null,"none":null}
"#;
    assert_eq!(written(Format::Json, &rows).await, json);
    let csv = "s,ok,raw,at,cost,none\n\"é,\"\"\n\",True,/wA=,1970-01-01T00:00:01.500Z,10.50,\n,,,,,\n";
    assert_eq!(written(csv_format(), &rows).await, csv);
    assert_eq!(written(Format::Text, &rows.project(&[1]).unwrap()).await, "True\nNone\n");
    assert_eq!(written(csv_format(), &rows.project(&[1]).unwrap()).await, "ok\nTrue\n\"\"\n");

    let list = ListArray::from_iter_primitive::<Int64Type, _, _>([
        Some(vec![Some(0)]),
        Some(vec![Some(1), None]),
        Some(vec![]),
    ]);
    let map = MapArray::new_from_strings(["a", "b"].into_iter(), &Int64Array::from(vec![1, 2]), &[0, 1, 2, 2]).unwrap();
    let inner = StructArray::from(batch([("list", Arc::new(list)), ("map", Arc::new(map))]));
    let rows = batch([("inner", Arc::new(inner))]).slice(1, 2);
    assert_eq!(written(Format::Text, &rows).await, "{\"list\":[1,null],\"map\":{\"b\":2}}\n{\"list\":[],\"map\":{}}\n");
}

#[tokio::test]
async fn what_is_written_in_parts_and_shards_reads_back() {
    let mut random = fastrand::Rng::with_seed(4);
    let rows = batch([
        ("n", Arc::new(Int64Array::from_iter_values(0..3000))),
        (
            "s",
            Arc::new(StringArray::from_iter_values(
                (0..3000).map(|_| "s".repeat(1000) + &random_text(&mut random, &["é", "\"", ",", "\n"], 9)),
            )),
        ),
    ]);
    for (format, shards) in [(Format::Json, 2), (csv_format(), 2), (Format::Parquet, 1)] {
        let folder = Folder::new();
        let spec = folder.sink(format.clone());
        let mut writer =
            Writer::create(&spec, rows.schema(), "job", "a", None).unwrap().with_max_shard_bytes(2_000_000);
        for start in (0..3000).step_by(500) {
            writer.write(&rows.slice(start, 500).project(&[1, 0]).unwrap()).await.unwrap();
        }
        let staged = writer.finish().await.unwrap();
        assert_has(&discover(&folder.spec("**", format.clone())).await.unwrap_err().message, &["no file matches"]);
        let published = publish(&spec, "job", &[staged]).await.unwrap();
        mark_success(&spec, &published).await.unwrap();
        assert_eq!(published.len(), shards);
        assert!(read(&folder.spec("**", format)).await.unwrap().rows == values(&rows));
    }
}

#[tokio::test]
async fn a_writer_with_no_rows_gives_a_valid_file() {
    let fields = schema(&[("a", DataType::Utf8)]);
    for (format, has_schema) in
        [(Format::Text, false), (Format::Json, false), (csv_format(), true), (Format::Parquet, true)]
    {
        let folder = Folder::new();
        let spec = folder.sink(format.clone());
        let staged = Writer::create(&spec, fields.clone(), "job", "a", None).unwrap().finish().await.unwrap();
        publish(&spec, "job", &[staged]).await.unwrap();
        let source = folder.spec("out-00000-of-00001", format);
        assert!(read(&source).await.unwrap().rows.is_empty());
        assert_eq!(discover(&source).await.unwrap().schema() == fields, has_schema);
    }
}

#[tokio::test]
async fn windows_are_named_as_in_beam() {
    let folder = Folder::new();
    let spec = folder.sink(Format::Text);
    let (start, end) = (1_700_000_400_000, 1_700_000_460_000);
    let mut files = Vec::new();
    for (line, window) in [("a", (start, end)), ("b", (start, end)), ("c", (start + 1, end)), ("d", (i64::MIN, 0))] {
        files.push(stage_line(&spec, "job", line, Some(window)).await);
    }
    let expected = [
        "out--9223372036854775808-1970-01-01T00:00:00-00000-of-00001",
        "out-2023-11-14T22:20:00-2023-11-14T22:21:00-00000-of-00002",
        "out-2023-11-14T22:20:00-2023-11-14T22:21:00-00001-of-00002",
        "out-2023-11-14T22:20:00.001000-2023-11-14T22:21:00-00000-of-00001",
    ];
    assert_eq!(publish(&spec, "job", &files).await.unwrap(), expected.map(|name| folder.path(name)));
    assert_eq!(expected.map(|name| folder.text(name)), ["d\n", "a\n", "b\n", "c\n"]);
}

#[tokio::test]
async fn publishing_replaces_an_earlier_run_and_nothing_else() {
    let folder = Folder::new();
    let spec = folder.sink(Format::Text);
    let others = ["out-00000-of-00003.bak", "out-1-of-3", "out-errors-00000-of-00003", "outer-00000-of-00003"];
    for name in others.iter().chain(&["_out.SUCCESS", "out-00002-of-00003", "out-00000-of-00001"]) {
        folder.put(name, "old");
    }
    let published = publish(&spec, "job", &[stage_line(&spec, "job", "new", None).await]).await.unwrap();
    discard(&spec, "job").await.unwrap();
    assert_eq!(folder.names(), [&["out-00000-of-00001"], &others[..]].concat());
    assert_eq!(folder.text("out-00000-of-00001"), "new\n");
    mark_success(&spec, &published).await.unwrap();
    assert_eq!(folder.text("_out.SUCCESS"), "out-00000-of-00001\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn publishing_can_be_repeated_after_a_crash_and_beside_a_twin() {
    for moved in 0..=3 {
        let folder = Folder::new();
        let spec = folder.sink(Format::Text);
        let mut files = Vec::new();
        for line in ["b", "a", "c"] {
            files.push(stage_line(&spec, "job", line, None).await);
        }
        // What a crash part of the way through leaves behind.
        let staging = folder.names().remove(0);
        for (index, line) in ["a", "b", "c"].iter().enumerate().take(moved) {
            let to = folder.path(&format!("out-0000{index}-of-00003"));
            std::fs::rename(folder.path(&format!("{staging}/{line}.00000")), to).unwrap();
        }
        let twin = tokio::spawn({
            let (spec, files) = (spec.clone(), files.iter().rev().cloned().collect::<Vec<_>>());
            async move { publish(&spec, "job", &files).await }
        });
        let published = publish(&spec, "job", &files).await.unwrap();
        assert_eq!(twin.await.unwrap().unwrap(), published);
        mark_success(&spec, &published).await.unwrap();
        discard(&spec, "job").await.unwrap();
        assert_eq!(publish(&spec, "job", &files).await.unwrap(), published);
        let texts: Vec<_> = folder.names().iter().map(|name| folder.text(name)).collect();
        assert_eq!(texts, ["out-00000-of-00003\nout-00001-of-00003\nout-00002-of-00003\n", "a\n", "b\n", "c\n"]);
    }
}

#[tokio::test]
async fn discarding_removes_only_that_job_and_sink_and_cannot_pass_for_publishing() {
    let folder = Folder::new();
    let (spec, other) = (folder.sink(Format::Text), WriteSpec { path: folder.path("other"), format: Format::Text });
    let lost = stage_line(&spec, "job", "a", None).await;
    let kept = [stage_line(&spec, "job2", "a", None).await, stage_line(&other, "job", "a", None).await];
    discard(&spec, "job").await.unwrap();
    discard(&spec, "job").await.unwrap();
    assert_eq!(folder.names().len(), 2);
    assert_has(&publish(&spec, "job", &[lost]).await.unwrap_err().message, &["is gone"]);
    publish(&spec, "job2", &kept[..1]).await.unwrap();
    publish(&other, "job", &kept[1..]).await.unwrap();
}

#[test]
fn a_sink_that_cannot_work_is_refused_before_any_data() {
    let list = ("tags", DataType::new_list(DataType::Utf8, true));
    let text = ("a", DataType::Utf8);
    let quote = Format::Csv(CsvOptions { delimiter: b'"', ..CsvOptions::default() });
    for (path, format, fields, cause) in [
        ("out", Format::Text, schema(&[text.clone(), list.clone()]), "exactly one field"),
        ("out", csv_format(), schema(&[list]), "`tags` is nested"),
        ("out", quote, schema(&[text]), "`delimiter`"),
        ("out", Format::Parquet, schema(&[("o", DataType::Struct(Default::default()))]), "no fields"),
        ("out/", Format::Json, schema(&[]), "out/part"),
        ("s3://bucket", Format::Json, schema(&[]), "s3://bucket/part"),
        ("gs://bucket/out", Format::Json, schema(&[]), "not supported"),
    ] {
        assert_has(&check_schema(&WriteSpec { path: path.into(), format }, &fields).unwrap_err().message, &[cause]);
    }
}
