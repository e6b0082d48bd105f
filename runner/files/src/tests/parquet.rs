use ::parquet::arrow::ArrowWriter;
use ::parquet::data_type::{Int96, Int96Type};
use ::parquet::file::properties::WriterProperties;
use ::parquet::file::writer::SerializedFileWriter;
use ::parquet::schema::parser::parse_message_type;
use arrow::array::*;
use arrow::datatypes::{Int8Type, Int32Type};

use super::*;

fn file(columns: Vec<(&str, ArrayRef)>, group_rows: usize) -> Vec<u8> {
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties)).unwrap();
    writer.write(&rows).unwrap();
    writer.into_inner().unwrap()
}

#[tokio::test]
async fn types_are_widened_without_loss() {
    let mut map = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    map.keys().append_value("k");
    map.values().append_value(7);
    map.append(true).unwrap();
    let member: (&str, ArrayRef) = ("f", Arc::new(Float32Array::from(vec![0.5])));
    let columns: Vec<(&str, ArrayRef)> = vec![
        ("small", Arc::new(Int8Array::from(vec![-1]))),
        ("huge", Arc::new(UInt64Array::from(vec![u64::MAX]))),
        ("coded", Arc::new(DictionaryArray::<Int8Type>::from_iter(["a"]))),
        ("list", Arc::new(LargeListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None])]))),
        ("inner", Arc::new(StructArray::try_from(vec![member]).unwrap())),
        ("map", Arc::new(map.finish())),
        ("at", Arc::new(TimestampSecondArray::from(vec![60]).with_timezone("UTC"))),
        ("day", Arc::new(Date32Array::from(vec![1]))),
    ];
    let folder = Folder::new();
    let spec = folder.put("data", file(columns, 1)).spec("data", Format::Parquet);
    let expected = json!({"small": -1, "huge": u64::MAX, "coded": "a", "list": [1, null], "inner": {"f": 0.5},
        "map": {"k": 7}, "at": "1970-01-01T00:01:00Z", "day": "1970-01-02"});
    assert_eq!(read(&spec).await.unwrap().rows, [expected]);
    let found = discover(&spec).await.unwrap().schema();
    let kinds: Vec<_> = found.fields().iter().take(4).map(|field| field.data_type().clone()).collect();
    let list = DataType::new_list(DataType::Int64, true);
    assert_eq!(kinds, [DataType::Int64, DataType::Decimal128(20, 0), DataType::Utf8, list]);
}

#[tokio::test]
async fn a_distant_int96_timestamp_does_not_wrap_around() {
    let layout = Arc::new(parse_message_type("message m { required int96 at; }").unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), layout, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let julian_day = 5_373_484;
    column.typed::<Int96Type>().write_batch(&[Int96::from(vec![0, 0, julian_day])], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    assert_eq!(rows_of(Format::Parquet, writer.into_inner().unwrap()).await, json!([{"at": "9999-12-31T00:00:00"}]));
}

#[tokio::test]
async fn each_row_group_is_a_split_and_files_may_differ_in_their_columns() {
    let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values(0..20_000));
    let (text, last): (ArrayRef, ArrayRef) =
        (Arc::new(StringArray::from(vec!["x"])), Arc::new(Int64Array::from(vec![-1])));
    let folder = Folder::new();
    folder.put("1", file(vec![("n", numbers)], 9000)).put("2", file(vec![("s", text.clone()), ("n", last)], 1));
    let spec = folder.spec("*", Format::Parquet);
    let input = discover(&spec).await.unwrap();
    assert_eq!(input.splits(), 4);
    let expected = (0..20_000).map(|n| json!({"n": n, "s": null})).chain([json!({"n": -1, "s": "x"})]);
    assert_eq!(read(&spec).await.unwrap().rows, expected.collect::<Vec<_>>());
    for fields in [schema(&[("s", DataType::Utf8)]), schema(&[])] {
        assert_eq!(read_input(&spec, &input, fields, None).await.unwrap().rows.len(), 20_001);
    }

    folder.put("3", file(vec![("n", text)], 1));
    assert_has(&discover(&spec).await.unwrap_err().message, &[&folder.path("3"), "field `n`"]);
}

#[tokio::test]
async fn a_long_footer_is_read_and_a_damaged_file_refused() {
    let bytes = file(vec![("n", Arc::new(Int32Array::from_iter_values(0..1000)))], 1);
    assert_eq!(rows_of(Format::Parquet, &bytes).await[999], json!({"n": 999}));
    for damaged in [&bytes[..1000], &bytes[bytes.len() - 1000..], b"", b"a,b\n"] {
        assert_has(&read_file(Format::Parquet, damaged).await.unwrap_err().message, &["not valid Parquet"]);
    }
}
