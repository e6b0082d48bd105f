use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields};
use serde::Deserialize;
use serde_json::{Value, json};
use weirline_model::coder::{
    Coder, CoderError, Header, RowReader, Timer, WindowCoder, read_varint, take_items, write_row, write_varint,
};
use weirline_model::{PaneInfo, Timestamp, Timing, Window};

#[derive(Deserialize)]
struct Spec {
    coder: CoderSpec,
    nested: Option<bool>,
    examples: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct CoderSpec {
    urn: String,
    payload: Option<String>,
    #[serde(default)]
    components: Vec<CoderSpec>,
}

impl CoderSpec {
    fn name(&self) -> &str {
        self.urn.split(':').nth(2).unwrap()
    }

    fn coder(&self) -> Coder {
        let part = |index: usize| Box::new(self.components[index].coder());
        match self.name() {
            "bytes" | "string_utf8" => Coder::LengthPrefixed,
            "bool" => Coder::Bool,
            "varint" => Coder::VarInt,
            "double" => Coder::Double,
            "kv" => Coder::Kv(part(0), part(1)),
            "iterable" => Coder::Iterable(part(0)),
            "nullable" => Coder::Nullable(part(0)),
            "sharded_key" => Coder::ShardedKey(part(0)),
            "windowed_value" => Coder::WindowedValue(part(0), self.components[1].window()),
            _ => Coder::Window(self.window()),
        }
    }

    fn window(&self) -> WindowCoder {
        match self.name() {
            "global_window" => WindowCoder::Global,
            "interval_window" => WindowCoder::Interval,
            other => panic!("Beam has a coder that this test does not know: {other}"),
        }
    }
}

/// The file writes each byte as one character.
fn bytes(text: &str) -> Vec<u8> {
    text.chars().map(|character| u8::try_from(character).unwrap()).collect()
}

fn window_json(window: &Window) -> Value {
    match window {
        Window::Interval(window) => json!({"end": window.end, "span": window.end - window.start}),
        _ => json!("global"),
    }
}

fn pane_json(PaneInfo { is_first, is_last, timing, index, on_time_index }: PaneInfo) -> Value {
    let timing = ["EARLY", "ON_TIME", "LATE", "UNKNOWN"][timing as usize];
    json!({"is_first": is_first, "is_last": is_last, "timing": timing, "index": index, "on_time_index": on_time_index})
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

fn check_header(window: WindowCoder, encoded: &[u8], expected: &Value) {
    let mut rest = encoded;
    let header = Header::decode(window, &mut rest).unwrap();
    assert_eq!(header.timestamp.0, expected["timestamp"]);
    assert_eq!(header.windows.iter().map(window_json).collect::<Value>(), expected["windows"]);
    assert_eq!(pane_json(header.pane), expected["pane"]);
    assert_eq!([&written(|out| header.encode(out)), rest].concat(), encoded);
}

fn check_timer(spec: &CoderSpec, encoded: &[u8], expected: &Value) {
    let decode = |mut input| Timer::decode(&spec.components[0].coder(), spec.components[1].window(), &mut input);
    let timer = decode(encoded).unwrap();
    let mut found = json!({
        "userKey": str::from_utf8(&timer.key[1..]).unwrap(),
        "dynamicTimerTag": timer.tag,
        "windows": timer.windows.iter().map(window_json).collect::<Value>(),
        "clearBit": timer.setting.is_none(),
    });
    if let Some(setting) = timer.setting {
        found["fireTimestamp"] = setting.fire_at.0.into();
        found["holdTimestamp"] = setting.hold.0.into();
        found["pane"] = pane_json(setting.pane);
    }
    assert_eq!(found, *expected);
    assert_eq!(written(|out| timer.encode(out)), encoded);
    (0..encoded.len()).for_each(|cut| assert_eq!(decode(&encoded[..cut]), Err(CoderError::Truncated)));
}

fn check_value(spec: &CoderSpec, encoded: &[u8], expected: &Value) {
    let coder = spec.coder();
    let followed = [encoded, b"next"].concat();
    let mut input = &followed[..];
    assert_eq!((coder.take(&mut input), input), (Ok(encoded), &b"next"[..]), "{coder:?}");
    (0..encoded.len()).for_each(|cut| assert_eq!(coder.take(&mut &encoded[..cut]), Err(CoderError::Truncated)));
    match coder {
        Coder::VarInt => {
            let value = expected.as_i64().unwrap().cast_unsigned();
            assert_eq!(read_varint(&mut &encoded[..]), Ok(value));
            assert_eq!(written(|out| write_varint(value, out)), encoded);
        }
        Coder::Iterable(item) => {
            let (items, expected) = (take_items(&item, &mut &encoded[..]).unwrap(), expected.as_array().unwrap());
            assert_eq!(items.len(), expected.len());
            items.iter().zip(expected).for_each(|(item, expected)| check_value(&spec.components[0], item, expected));
        }
        Coder::Window(WindowCoder::Interval) => {
            let window = WindowCoder::Interval.decode(&mut &encoded[..]).unwrap();
            assert_eq!(window_json(&window), *expected);
            assert_eq!(written(|out| window.encode(out)), encoded);
        }
        Coder::WindowedValue(_, window) => check_header(window, encoded, expected),
        _ => {}
    }
}

/// The example has a bare interval window, where the planner would have asked for a length prefix.
fn check_custom_window(encoded: &[u8], expected: &Value) {
    let (time, inner) = encoded.split_at(8);
    let prefixed = [time, &[inner.len() as u8], inner].concat();
    let max_timestamp = Timestamp(expected["window"]["end"].as_i64().unwrap() - 1);
    let window = Window::Custom { max_timestamp, encoded: inner.into() };
    assert_eq!(written(|out| window.encode(out)), prefixed);
    assert_eq!(WindowCoder::Custom.decode(&mut &prefixed[..]), Ok(window));
    assert_eq!(Coder::Window(WindowCoder::Custom).take(&mut &prefixed[..]), Ok(&prefixed[..]));
}

#[test]
fn beams_standard_examples_are_read_and_written() {
    let Some(specs) = crate::beam_documents::<Spec>("portability/api/standard_coders.yaml") else { return };
    let mut checked = BTreeSet::new();
    for Spec { coder, examples, .. } in specs.iter().filter(|spec| spec.nested != Some(false)) {
        for (encoded, expected) in examples {
            let encoded = bytes(encoded);
            match coder.name() {
                // These reach the runner only behind a length prefix.
                "row" | "state_backed_iterable" => continue,
                "timer" => check_timer(coder, &encoded, expected),
                "custom_window" => check_custom_window(&encoded, expected),
                "param_windowed_value" => {
                    check_header(coder.components[1].window(), &bytes(coder.payload.as_ref().unwrap()), expected);
                }
                _ => check_value(coder, &encoded, expected),
            }
            checked.insert(coder.name());
        }
    }
    assert_eq!(checked.len(), 15, "{checked:?}");
}

/// Beam's other examples have types or field orders that `expand.py` never sends.
#[test]
fn beams_standard_rows_are_read_and_written() {
    use DataType::{Binary, Boolean, Float64, Int64, Utf8};
    let Some(specs) = crate::beam_documents::<Spec>("portability/api/standard_coders.yaml") else { return };
    let scalars = [("str", Utf8), ("i32", Int64), ("f64", Float64)];
    let schemas = [
        ("4e5e554c", [&scalars[..], &[("arr", DataType::new_list(Utf8, false))]].concat()),
        ("b20c6545", scalars.to_vec()),
        ("eea1b747", vec![("f_bool", Boolean), ("f_bytes", Binary)]),
    ];
    for (id, fields) in schemas {
        let fields: Fields = fields.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect();
        let spec = specs.iter().find(|spec| spec.coder.payload.as_ref().is_some_and(|schema| schema.contains(id)));
        for (encoded, expected) in &spec.unwrap().examples {
            let (encoded, mut reader) = (bytes(encoded), RowReader::new(&fields).unwrap());
            reader.read(&mut &encoded[..]).unwrap();
            let rows = RecordBatch::from(reader.finish().unwrap());
            for (name, value) in expected.as_object().unwrap() {
                let shown = arrow::util::display::array_value_to_string(&rows[name], 0).unwrap();
                let expected = match (value, rows[name].data_type()) {
                    (Value::Null, _) => String::new(),
                    (Value::String(text), Binary) => text.bytes().map(|byte| format!("{byte:02x}")).collect(),
                    _ => value.to_string().replace('"', "").replace(',', ", "),
                };
                assert_eq!((shown, rows[name].is_null(0)), (expected, value.is_null()), "{name}");
            }
            assert_eq!(written(|out| write_row(rows.columns(), 0, out).unwrap()), encoded);
            for cut in 0..encoded.len() {
                assert_eq!(RowReader::new(&fields).unwrap().read(&mut &encoded[..cut]), Err(CoderError::Truncated));
            }
        }
    }
}

#[test]
fn a_pane_writes_only_the_indices_that_its_timing_does_not_imply() {
    let pane =
        |timing, index, on_time_index| PaneInfo { is_first: index == 0, is_last: false, timing, index, on_time_index };
    for (pane, encoded) in [
        (pane(Timing::Early, 0, -1), &[0x11, 0][..]),
        (pane(Timing::OnTime, 0, 0), &[0x05]),
        (pane(Timing::Late, 2, 2), &[0x18, 2]),
        (pane(Timing::Late, 3, 1), &[0x28, 3, 1]),
    ] {
        assert_eq!(written(|out| pane.encode(out)), encoded);
        assert_eq!(PaneInfo::decode(&mut &encoded[..]), Ok(pane));
    }
}

#[test]
fn malformed_input_is_an_error() {
    let most = [0x7f, 0xff, 0xff, 0xff];
    assert_eq!(take_items(&Coder::VarInt, &mut &most[..]), Err(CoderError::Truncated));
    assert_eq!(take_items(&Coder::Window(WindowCoder::Global), &mut &most[..]), Err(CoderError::TooManyEmptyItems));
    let huge = written(|out| write_varint(u64::MAX, out));
    assert_eq!(Coder::LengthPrefixed.take(&mut &huge[..]), Err(CoderError::Truncated));
    let iterable = Coder::Iterable(Box::new(Coder::Bool));
    for (coder, input) in [
        (&Coder::VarInt, vec![0xff; 11]),
        (&Coder::VarInt, [&huge[..9], &[2]].concat()),
        (&Coder::Bool, vec![2]),
        (&iterable, vec![0xff, 0xff, 0xff, 0xfe]),
        (&iterable, [&[0xff; 4], &huge[..]].concat()),
        (&Coder::Window(WindowCoder::Interval), vec![0, 0, 0, 0, 0, 0, 0, 0, 1]),
        (&Coder::WindowedValue(Box::new(Coder::Bool), WindowCoder::Global), [&[0; 12][..], &[0x30, 0]].concat()),
    ] {
        assert!(matches!(coder.take(&mut &input[..]), Err(CoderError::Invalid(_))), "{coder:?}");
    }
}
