//! Paths, globs, text, and files that change.

use std::time::{Duration, SystemTime};

use super::*;

#[tokio::test]
async fn globs_match_as_in_beam_and_skip_hidden_names() {
    let folder = Folder::new();
    let odd = ["odd/a b%20#1", "odd/é{x,y}.txt", "odd/r[1].txt", "odd/tab\there"];
    let plain = ["a1.txt", "a2.txt", "b-.txt", "d/a3.txt", "d/e/a4.txt", ".a.txt", "_a.txt", "d/.s/a5.txt"];
    for name in plain.iter().chain(&odd) {
        folder.put(name, name);
    }
    std::os::unix::fs::symlink(folder.path("d"), folder.path("d/e/loop")).unwrap();
    for (pattern, expected) in [
        ("*.txt", &["a1.txt", "a2.txt", "b-.txt"][..]),
        ("a?.txt", &["a1.txt", "a2.txt"]),
        ("a[!1].txt", &["a2.txt"]),
        ("[a-b][2-].txt", &["a2.txt", "b-.txt"]),
        ("*/a*.txt", &["d/a3.txt"]),
        ("d/**.txt", &["d/a3.txt", "d/e/a4.txt"]),
        ("**/a?.txt", &["d/a3.txt", "d/e/a4.txt"]),
        ("_*", &["_a.txt"]),
        ("d/.s/*", &["d/.s/a5.txt"]),
        ("d/../a1.txt", &["a1.txt"]),
        ("odd/*", &[odd[0], odd[2], odd[3], odd[1]]),
        ("odd/?{x,y}.*", &[odd[1]]),
        ("odd/r[[]1].txt", &[odd[2]]),
        (odd[0], &[odd[0]]),
        (odd[2], &[odd[2]]),
    ] {
        let rows = read(&folder.spec(pattern, Format::Text)).await.unwrap().rows;
        assert_eq!(rows.iter().map(|row| row["line"].as_str().unwrap()).collect::<Vec<_>>(), expected, "{pattern}");
    }
    for pattern in ["*.csv", "missing/*", "missing", "d", "a1.txt/*"] {
        let error = discover(&folder.spec(pattern, Format::Text)).await.unwrap_err();
        assert_has(&error.message, &["no file matches", pattern]);
    }
}

#[test]
fn urls_are_local_or_refused_with_the_alternatives() {
    assert_eq!(local_path("file:///a/./b/../c"), Some("/a/c".into()));
    assert_eq!(local_path("x/../y"), Some(std::env::current_dir().unwrap().join("y")));
    assert_eq!(local_path("s3://bucket/key"), None);
    assert_eq!(resolve("/a b/50%25").unwrap().path.as_ref(), "a b/50%25");
    assert_has(&resolve("gs://bucket/key").unwrap_err().message, &["gs://", "s3://"]);
    assert_has(&resolve("file://relative").unwrap_err().message, &["absolute"]);
    assert!(!resolve("s3://user:secret@bucket/key").unwrap_err().message.contains("secret"));
}

#[tokio::test]
async fn any_split_size_gives_each_line_once() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let text = random_text(&mut random, &["a", "é", " ", "\n", "\n", "\r\n"], 40);
        let bom = if random.bool() { "\u{feff}" } else { "" };
        let folder = Folder::new();
        let spec = folder.put("data", format!("{bom}{text}")).spec("data", Format::Text);
        let output = read_split(&spec, Some(random.u64(1..20))).await.unwrap();
        assert_eq!(output.rows, text.lines().map(|line| json!({"line": line})).collect::<Vec<_>>(), "{text:?}");
    }
}

#[tokio::test]
async fn a_line_may_span_many_splits_but_not_pass_the_limit() {
    let long = "x".repeat(300_000);
    let rows = rows_of(Format::Text, format!("a\n{long}\nb")).await;
    assert_eq!(rows, json!([{"line": "a"}, {"line": long}, {"line": "b"}]));
    let error = read_file(Format::Text, format!("a\n{}\n", "x".repeat(17 << 20))).await.unwrap_err();
    assert_has(&error.message, &["byte 2", "16 MiB"]);
}

#[tokio::test]
async fn an_input_of_four_mebibytes_spreads_over_threads() {
    let folder = Folder::new();
    let input = discover(&folder.put("data", "abc\n".repeat(1 << 20)).spec("data", Format::Text)).await.unwrap();
    assert_eq!((input.files(), input.bytes(), input.splits()), (1, 4 << 20, 64));
}

#[tokio::test]
async fn a_file_that_is_not_text_is_named_for_what_it_is() {
    for format in [Format::Text, Format::Json, csv_format()] {
        assert_has(&read_file(format.clone(), b"\x1f\x8b\x08\0").await.unwrap_err().message, &["gzip"]);
        assert_has(&read_file(format, b"\xff\xfea\0").await.unwrap_err().message, &["UTF-16"]);
    }
    let output = read_file(Format::Text, b"ok\ncaf\xe9\n").await.unwrap();
    assert_eq!(output.rows, [json!({"line": "ok"})]);
    assert_has(&output.bad[0].reason, &["byte 3", "UTF-8"]);
}

#[tokio::test]
async fn a_file_that_changes_after_discovery_is_an_error() {
    let folder = Folder::new();
    let spec = folder.put("data", "one\n").spec("data", Format::Text);
    let input = discover(&spec).await.unwrap();
    let rewrite = |contents| {
        let file = std::fs::File::open(folder.put("data", contents).path("data")).unwrap();
        file.set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();
    };
    // As a ConfigMap's file is in another pod.
    rewrite("one\n");
    assert_eq!(read_input(&spec, &input, input.schema(), None).await.unwrap().rows, [json!({"line": "one"})]);
    for contents in ["two\n", "one\ntwo\n", ""] {
        rewrite(contents);
        assert_has(&read_input(&spec, &input, input.schema(), None).await.unwrap_err().message, &["changed"]);
    }
    std::fs::remove_file(&spec.path).unwrap();
    assert_has(&read_input(&spec, &input, input.schema(), None).await.unwrap_err().message, &["removed"]);
}
