use super::*;

fn random_record(random: &mut fastrand::Rng) -> Value {
    let text = |random: &mut _| random_text(random, &["a", "é", "\"", "\\", "\n", "}", ",", "😀"], 6);
    let items =
        |random: &mut fastrand::Rng| json!({"n": random.i64(..), "tags": vec![text(random); random.usize(..3)]});
    let mut fields = vec![
        ("id", json!(random.i64(..))),
        ("i", json!(random.i32(..))),
        ("né\"", json!(text(random))),
        ("price", json!(f64::from(random.i16(..)) / 8.0)),
        ("ok", json!(random.bool())),
        ("items", (0..random.usize(..3)).map(|_| items(random)).collect()),
        ("inner", items(random)),
    ];
    if random.u8(..4) == 0 {
        random.shuffle(&mut fields);
    }
    fields.into_iter().map(|(name, value)| (name, if random.u8(..6) == 0 { Value::Null } else { value })).collect()
}

#[tokio::test]
async fn any_split_size_and_projection_agree_with_serde_json() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..40 {
        let mut text = String::new();
        for _ in 0..60 {
            let mut record = random_record(&mut random);
            record.as_object_mut().unwrap().retain(|_, value| !value.is_null() || random.bool());
            let mut line = match random.bool() {
                true => record.to_string(),
                false => format!("{record:#}").replace('\n', "").replace('é', "\\u00e9"),
            };
            if random.u8(..8) == 0 && !text.is_empty() {
                line.truncate(line.floor_char_boundary(random.usize(1..line.len())));
            }
            text += &(line + ["\n", "\r\n", " \n\n"][random.usize(..3)]);
        }
        let folder = Folder::new();
        let spec = folder.put("data", &text).spec("data", Format::Json);
        let input = discover(&spec).await.unwrap();
        let wanted: Vec<_> = (0..7).filter(|_| random.u8(..4) > 0).collect();
        let fields = Arc::new(input.schema().project(&wanted).unwrap());
        let output = read_input(&spec, &input, fields.clone(), Some(random.u64(50..3000))).await.unwrap();

        let (mut rows, mut bad) = (Vec::<Value>::new(), Vec::new());
        for line in text.lines().filter(|line| !line.is_empty()) {
            match serde_json::from_str::<Value>(line) {
                Ok(row) => rows.push(fields.fields().iter().map(|it| (it.name(), row[it.name()].clone())).collect()),
                Err(_) => bad.push(line),
            }
        }
        assert_eq!(output.rows, rows);
        assert_eq!(output.bad.iter().map(|record| &record.text).collect::<Vec<_>>(), bad);
    }
}

#[tokio::test]
async fn inference_loses_no_digit() {
    let text = r#"{"zip": "00501", "big": 18446744073709551615, "exact": 9007199254740993, "mixed": 1, "wide": 0.5}
        {"zip": "10001", "big": 1, "exact": -9223372036854775808, "mixed": 2.5, "wide": 9007199254740993}"#;
    let expected = json!([
        {"zip": "00501", "big": "18446744073709551615", "exact": 9007199254740993i64, "mixed": 1.0, "wide": "0.5"},
        {"zip": "10001", "big": "1", "exact": i64::MIN, "mixed": 2.5, "wide": "9007199254740993"},
    ]);
    assert_eq!(rows_of(Format::Json, text).await, expected);
}

#[tokio::test]
async fn the_last_value_of_a_repeated_key_counts() {
    let rows = rows_of(Format::Json, "{\"a\":[1],\"a\":[2,3]}\n{\"b\":{},\"a\":[]}\n{ }").await;
    assert_eq!(rows, json!([{"a": [2, 3], "b": null}, {"a": [], "b": {}}, {"a": null, "b": null}]));
}

#[tokio::test]
async fn a_bad_record_is_explained_without_its_contents() {
    let deep = format!("{{\"n\":{}{}}}", "[".repeat(5000), "]".repeat(5000));
    for (line, parts) in [
        (&b"{\"s\":\"x\",\"n\":\"secret\"}"[..], &["field `n`", "integer", "declare `schema`"][..]),
        (b"{\"n\":1,\"new\":\"secret", &["not valid JSON"]),
        (b"{\"n\":1} secret", &["not valid JSON"]),
        (b"{\"n\":1,}", &["not valid JSON"]),
        (b"[\"secret\"]", &["not a JSON object"]),
        (b"{\"s\":\"secret\xff\"}", &["UTF-8"]),
        (deep.as_bytes(), &["32 levels"]),
    ] {
        let good = b"{\"n\":1,\"s\":\"a\"}\n";
        let output = read_file(Format::Json, [good, line, b"\n", good].concat()).await.unwrap();
        assert_eq!(output.rows, vec![json!({"n": 1, "s": "a"}); 2]);
        let [bad] = &output.bad[..] else { panic!("{:?}", output.bad) };
        assert_eq!(bad.text, String::from_utf8_lossy(line));
        assert_has(&bad.reason, &[parts, &["data, record at byte 16"]].concat());
        assert!(!bad.reason.contains("secret"));
    }
}

#[tokio::test]
async fn a_schema_at_the_nesting_limit_can_be_stored() {
    let text = format!("{}1{}", "{\"a\":".repeat(32), "}".repeat(32));
    assert_eq!(rows_of(Format::Json, &text).await[0].to_string(), text);
}

#[tokio::test]
async fn what_the_sample_missed_is_a_bad_record_until_a_schema_is_declared() {
    let filler = format!("{{\"n\":1,\"o\":{{\"a\":1}},\"pad\":\"{}\"}}\n", "x".repeat(1000)).repeat(1500);
    let late = "{\"n\":2,\"late\":1}\n{\"n\":2.5}\n{\"o\":{\"b\":1}}\n{\"n\":9223372036854775808}\n";
    let folder = Folder::new();
    let mut spec = folder.put("data", format!("{filler}{late}{filler}")).spec("data", Format::Json);
    let input = discover(&spec).await.unwrap();

    let output = read_input(&spec, &input, input.schema(), None).await.unwrap();
    assert_eq!((output.rows.len(), output.bad.len()), (3000, 4));
    for (bad, field) in output.bad.iter().zip(["`late`", "`n`", "`o.b`", "`n`"]) {
        assert_has(&bad.reason, &[field, "declare `schema`"]);
    }

    let output = read_input(&spec, &input, schema(&[("n", DataType::Int64)]), None).await.unwrap();
    assert_eq!((output.rows.len(), output.bad.len()), (3002, 2));

    spec.schema = Some(schema(&[("late", DataType::Int64), ("n", DataType::Utf8)]));
    let output = read(&spec).await.unwrap();
    assert!(output.bad.is_empty());
    assert_eq!(output.rows[1500..1502], [json!({"late": 1, "n": "2"}), json!({"late": null, "n": "2.5"})]);
}

#[tokio::test]
async fn a_float_takes_no_number_that_it_would_spoil() {
    let folder = Folder::new();
    let text = "{\"x\":9007199254740993}\n{\"x\":1e400}\n{\"x\":100000000000000000000}";
    let mut spec = folder.put("data", text).spec("data", Format::Json);
    spec.schema = Some(schema(&[("x", DataType::Float64)]));
    let output = read(&spec).await.unwrap();
    assert_eq!((output.rows, output.bad.len()), (vec![json!({"x": 1e20})], 2));
}

#[tokio::test]
async fn keys_that_never_repeat_are_skipped_or_refused() {
    let folder = Folder::new();
    let text: String = (0..20_000).map(|n| format!("{{\"key{n}\":0,\"n\":{n}}}\n")).collect();
    let mut spec = folder.put("data", text).spec("data", Format::Json);
    assert_has(&discover(&spec).await.unwrap_err().message, &["10000 fields"]);
    spec.schema = Some(schema(&[("n", DataType::Int64)]));
    let rows = read_split(&spec, Some(1 << 20)).await.unwrap().rows;
    assert_eq!(rows, (0..20_000).map(|n| json!({"n": n})).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_file_that_is_not_json_lines_is_refused() {
    for (text, cause) in
        [("[\n{\"a\":1},\n{\"a\":2}\n]", "array"), ("{\n \"a\": 1\n}", "span"), ("a,b\n1,2", "no JSON")]
    {
        assert_has(&read_file(Format::Json, text).await.unwrap_err().message, &[cause]);
    }
}
