use super::*;

/// Compares a read of `text` in splits with the `csv` crate's parse of the whole. Both columns hold strings.
async fn assert_agrees(text: &str, comment: Option<u8>, split_bytes: u64) {
    let mut whole = ::csv::ReaderBuilder::new().comment(comment).from_reader(text.as_bytes());
    let cell = |cell: &str| (!cell.is_empty()).then(|| cell.to_owned());
    let expected: Vec<_> =
        whole.records().map(Result::unwrap).map(|row| json!({"a": cell(&row[0]), "b": cell(&row[1])})).collect();
    let folder = Folder::new();
    let mut spec = folder.put("data", text).spec("data", Format::Csv(CsvOptions { comment, ..CsvOptions::default() }));
    spec.schema = Some(schema(&[("a", DataType::Utf8), ("b", DataType::Utf8)]));
    let output = read_split(&spec, Some(split_bytes)).await.unwrap();
    assert!(output.bad.is_empty(), "{:?}", output.bad);
    assert!(
        output.rows == expected,
        "splits of {split_bytes} bytes misread {:?}",
        &text[..text.floor_char_boundary(400)]
    );
}

fn random_file(random: &mut fastrand::Rng, rows: usize, comments: bool) -> String {
    let newline = ["\n", "\r\n", "\r"][random.usize(..if comments { 2 } else { 3 })];
    let mut text = format!("{}\"a\",b", if random.bool() { "\u{feff}" } else { "" });
    for _ in 0..rows {
        let mut cell = || match random.u8(..4) {
            0 => String::new(),
            1 => format!("x{}", random_text(random, &["é", "\"", "#", " "], 3)),
            _ => format!("\"{}\"", random_text(random, &["a", ",", "\n", "\r\n", "\"\"", "#"], 6)),
        };
        let row = format!("{},{}", cell(), cell());
        let before = ["", "", "", newline, if comments { "#it's,\"odd\n" } else { "" }][random.usize(..5)];
        text += &format!("{newline}{before}{row}");
    }
    text + if random.bool() { newline } else { "" }
}

#[tokio::test]
async fn any_split_size_agrees_with_an_unsplit_parse() {
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..160 {
        let (rows, sizes) = if round < 150 { (12, 1..30) } else { (8000, 500..9000) };
        let comment = random.bool().then_some(b'#');
        assert_agrees(&random_file(&mut random, rows, comment.is_some()), comment, random.u64(sizes)).await;
    }
}

#[tokio::test]
async fn a_quoted_field_that_looks_like_rows_stays_one_field() {
    let rows = format!("1,{}\n", "2".repeat(97));
    let text = format!("a,b\n{}x,\"{}\"\n{}", rows.repeat(13_000), rows.repeat(7000), rows.repeat(13_000));
    assert_agrees(&text, None, 300_000).await;
}

#[tokio::test]
async fn a_file_that_parses_both_inside_and_outside_quotes_is_read_right() {
    let text = format!("a,b\n{}", format!("{0},\"\n{0},\"\n", "x".repeat(200)).repeat(4000));
    assert_agrees(&text, None, 250_007).await;
}

#[tokio::test]
async fn a_quote_that_is_never_closed_fails_the_read_at_the_limit() {
    let rows = format!("1,{}\n", "x".repeat(97));
    let folder = Folder::new();
    let mut spec = folder.put("data", format!("a,b\n1,\"{}", rows.repeat(25_000))).spec("data", csv_format());
    spec.schema = Some(schema(&[("a", DataType::Int64)]));
    assert_has(&read(&spec).await.unwrap_err().message, &["byte 4", "1 MiB", "quotes"]);
}

#[tokio::test]
async fn inference_makes_a_number_only_of_what_loses_nothing() {
    let text = "zip,phone,big,n,x,flag,na,name,none\n\
                00501,+4930,12345678901234567890,1,1,True,NA,Nan,\n\
                10001,+4940,1,,2.5e0,false,NO,Nan,\n";
    let expected = json!([
        {"zip": "00501", "phone": "+4930", "big": "12345678901234567890", "n": 1, "x": 1.0, "flag": true, "na": "NA",
         "name": "Nan", "none": null},
        {"zip": "10001", "phone": "+4940", "big": "1", "n": null, "x": 2.5, "flag": false, "na": "NO",
         "name": "Nan", "none": null},
    ]);
    assert_eq!(rows_of(csv_format(), text).await, expected);
}

#[tokio::test]
async fn a_file_as_people_save_it_gives_the_clean_result() {
    for text in [
        "id,name\n1,Ann\n2,Bo\n",
        "\u{feff}id,name\r\n1,Ann\r\n2,Bo",
        "\n\nid,name\n\n1,Ann\n  \n2,Bo\n\n",
        "\"id\",\"name\"\r\"1\",\"Ann\"\r\"2\",\"Bo\"\r",
        " id , name\n 1 ,Ann\n2,Bo\n",
    ] {
        assert_eq!(rows_of(csv_format(), text).await, json!([{"id": 1, "name": "Ann"}, {"id": 2, "name": "Bo"}]));
    }
}

#[tokio::test]
async fn a_first_line_that_is_no_header_is_named_rather_than_misread() {
    for (text, cause) in [
        ("id;name\n1;Ann\n", "`delimiter: \";\"`"),
        ("\"id\";\"name\"\n1;Ann\n", "`delimiter: \";\"`"),
        ("id\tname\n1\tAnn\n", "`delimiter: \"\\t\"`"),
        ("Sales\n\nid,name\n1,Ann\n", "title"),
        ("Sales, 2024\nid,name,age\n1,Ann,3\n", "title"),
        ("Sales,,\nid,name,age\n1,Ann,3\n", "title"),
        ("id,name,id\n1,Ann,3\n", "columns 1 and 3"),
    ] {
        assert_has(&read_file(csv_format(), text).await.unwrap_err().message, &[cause]);
    }
}

#[tokio::test]
async fn a_ragged_or_misquoted_row_is_a_bad_record() {
    let output = read_file(csv_format(), b"a,b\n1,x\n2\n3,x,y\n4,\"Big\" Joe\n5,\xe9\n6,y\n7,\"cut").await.unwrap();
    assert_eq!(output.rows, [json!({"a": 1, "b": "x"}), json!({"a": 6, "b": "y"})]);
    let expected = [
        ("2", "byte 8"),
        ("3,x,y", "3 fields"),
        ("4,\"Big\" Joe", "quote"),
        ("5,\u{fffd}", "UTF-8"),
        ("7,\"cut", "quote"),
    ];
    assert_eq!(output.bad.len(), expected.len());
    for (bad, (text, cause)) in output.bad.iter().zip(expected) {
        assert_eq!(bad.text, text);
        assert_has(&bad.reason, &[cause]);
    }
}

#[tokio::test]
async fn each_file_has_its_own_header() {
    let folder = Folder::new();
    folder.put("1", "# note\na;b\n1;x\n").put("2", "c;b;a\ntrue;y;2\n").put("3", "").put("4", "a;b\n");
    let options = CsvOptions { delimiter: b';', comment: Some(b'#'), filename_column: Some("file".into()) };
    let expected = [
        json!({"a": 1, "b": "x", "c": null, "file": folder.path("1")}),
        json!({"a": 2, "b": "y", "c": true, "file": folder.path("2")}),
    ];
    assert_eq!(read(&folder.spec("*", Format::Csv(options.clone()))).await.unwrap().rows, expected);

    let headless = folder.put("5", "3;z\n4;z\n").spec("*", Format::Csv(options));
    assert_has(&discover(&headless).await.unwrap_err().message, &[&folder.path("5"), "header"]);
}

#[tokio::test]
async fn what_the_sample_missed_is_a_bad_record_until_a_schema_is_declared() {
    let folder = Folder::new();
    for file in 0..100 {
        folder.put(&format!("{file:03}"), format!("n,pad\n1,{}\n", "x".repeat(30_000)));
    }
    folder.put("001", "n,late\n1,x\n2,\n00501,\n2.5,\n");
    let mut spec = folder.spec("*", csv_format());
    let output = read(&spec).await.unwrap();
    assert_eq!((output.rows.len(), output.bad.len()), (100, 3));
    for (bad, field) in output.bad.iter().zip(["`late`", "`n`", "`n`"]) {
        assert_has(&bad.reason, &[field, "declare `schema`"]);
    }

    spec.schema = Some(schema(&[("n", DataType::Float64), ("late", DataType::Utf8)]));
    let output = read(&spec).await.unwrap();
    assert!(output.bad.is_empty());
    assert_eq!(
        (&output.rows[1], &output.rows[3]),
        (&json!({"n": 1.0, "late": "x"}), &json!({"n": 501.0, "late": null}))
    );

    folder.put("002", "1,x\n2,y\n");
    assert_has(&read(&spec).await.unwrap_err().message, &["002", "header"]);
}
