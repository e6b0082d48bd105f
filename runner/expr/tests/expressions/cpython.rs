//! Python expressions give CPython's values and exception classes, on every pair of a set of awkward values.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StructArray, UInt32Array};
use arrow::compute::take;
use serde_json::{Value, json};
use weirline_expr::{Expr, Language};

use crate::{batch, outcomes, to_json};

const SIDE: u32 = 31;

fn pool(values: Value) -> ArrayRef {
    let rows = values.as_array().unwrap().iter().map(|value| json!({"value": value}));
    batch(rows.collect()).column(0).clone()
}

/// The first field of each pair changes with every row and the second with every `SIDE`th, so that each value of a
/// first meets each of a second.
#[rustfmt::skip]
fn rows() -> RecordBatch {
    let ints = pool(json!([
        null, 0, 1, -1, 2, 3, -3, 7, -7, 15, 25, -25, 200, 1234567, 3037000500_i64, 9007199254740992_i64,
        9007199254740993_i64, -9007199254740995_i64, 1700000000123456789_i64, i64::MAX, i64::MIN,
    ]));
    let small = pool(json!([null, 0, 1, -1, 2, -2, 3, -3, 5, -7, 10, 4, 6]));
    let floats = [
        0.0, -0.0, 0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 0.1, 2.675, 1e-4, 1.5e-5, 1e-7, 123456.789, 999.9996, 1e15, 1e16,
        9007199254740992.0, 9223372036854775808.0, -9223372036854775808.0, 1e22, f64::MAX, 5e-324, f64::INFINITY,
        f64::NEG_INFINITY, f64::NAN,
    ];
    let floats: ArrayRef = Arc::new(floats.into_iter().map(Some).chain([None]).collect::<Float64Array>());
    let texts = pool(json!([
        null, "", "a", "A", "banana", " a  b\tc\n", "a,b,,c", "they're 2nd", "ßé😀x", "ΟΔΟΣ ΑΣ", "ǆǅ İﬁ", "12", "-7",
        " +1_0 ", "1__0", "٤٢", "²", "½三", "1.5e3", "-Infinity", "nan", ".5", "99999999999999999999", "\u{1c}\u{a0}",
        "\"'\\\u{0}\u{200b}", "aa", ",", "\u{1c}1", "\u{a0}1", "-", "HELLO w",
    ]));
    let bools = pool(json!([null, true, false]));
    let int_lists = pool(json!([null, [], [0], [1, 2], [3, -1, 2, 3], [null], [1, null], [i64::MAX, 1, -1]]));
    let float_lists = pool(json!([null, [], [0.0], [2.5, -1.0, 1e20], [0.5, null]]));
    let words = pool(json!([null, [], [""], ["a", "b"], ["é", "it's", "A"], ["a", null]]));
    let users = pool(json!([null, {"name": "Ada", "age": 36}, {"name": null, "age": null}, {"name": "", "age": 0}]));
    let spread = |pool: &ArrayRef, every: u32| {
        let positions = (0..SIDE * SIDE).map(|row| row / every % SIDE % pool.len() as u32);
        take(pool, &UInt32Array::from_iter_values(positions), None).unwrap()
    };
    let pairs = [("i", "j", ints), ("n", "m", small), ("x", "y", floats), ("s", "t", texts), ("p", "q", bools)];
    let singles = [("ints", int_lists), ("floats", float_lists), ("words", words), ("user", users), ("z", pool(json!([null])))];
    let pairs = pairs.iter().flat_map(|(a, b, pool)| [(*a, spread(pool, 1)), (*b, spread(pool, SIDE))]);
    let singles = singles.iter().map(|(name, pool)| (*name, spread(pool, 1)));
    RecordBatch::try_from_iter(pairs.chain(singles)).unwrap()
}

fn expand(line: &str) -> Vec<String> {
    let Some((before, rest)) = line.split_once('«') else { return vec![line.into()] };
    let (choices, after) = rest.split_once('»').unwrap();
    choices.split('¦').flat_map(|choice| expand(&format!("{before}{choice}{after}"))).collect()
}

fn parse_floats(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(parse_floats).collect(),
        other => other["finite"].as_str().map(|text| text.parse::<f64>().unwrap().into()).unwrap_or(other),
    }
}

fn cpython(expressions: &[String], rows: &[Value]) -> Vec<Value> {
    let mut python = Command::new("python3");
    python.args(["-W", "ignore", "-c", include_str!("cpython.py")]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut python = python.spawn().expect("these tests need python3");
    let request = json!({"expressions": expressions, "rows": rows}).to_string();
    python.stdin.take().unwrap().write_all(request.as_bytes()).unwrap();
    let output = python.wait_with_output().unwrap();
    assert!(output.status.success());
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(|line| parse_floats(line.unwrap())).collect()
}

#[test]
fn python_expressions_agree_with_cpython() {
    let lines = include_str!("cpython.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let sources: Vec<_> = lines.flat_map(expand).collect();
    let rows = rows();
    let records = StructArray::from(rows.clone());
    let records: Vec<_> = (0..rows.num_rows()).map(|row| to_json(&records, row)).collect();
    let expected = cpython(&sources, &records);
    assert_eq!(expected.len(), sources.len());

    let mut faults = Vec::new();
    for (source, expected) in sources.iter().zip(expected) {
        let expr = match Expr::compile(Language::Python, source, &rows.schema()) {
            Ok(expr) => expr,
            Err(error) => {
                faults.push(format!("{source}: {error}"));
                continue;
            }
        };
        // Slices have offsets, and the short ones are all ASCII.
        for (offset, len) in [(0, rows.num_rows()), (33, 5), (67, 1), (9, 0)] {
            let actual = outcomes(&expr, &rows.slice(offset, len));
            if let Some(row) = (offset..offset + len).find(|row| actual[row - offset] != expected[row]) {
                let fields: Vec<_> =
                    expr.columns().iter().map(|name| format!("{name}={}", records[row][name])).collect();
                let (fields, actual) = (fields.join(" "), &actual[row - offset]);
                faults.push(format!("{source} with {fields}: {actual}, but CPython gives {}", expected[row]));
                break;
            }
        }
    }
    assert!(faults.is_empty(), "{} of {} differ:\n{}", faults.len(), sources.len(), faults.join("\n"));
}
