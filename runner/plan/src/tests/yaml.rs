use super::*;
use crate::yaml::parse;

fn json(text: &str) -> serde_json::Value {
    parse(text).unwrap().to_json().unwrap()
}

/// The expected values are PyYAML's, except that dates stay text.
#[test]
fn scalars_follow_yaml_1_1() {
    assert_eq!(
        json("[NO, on, y, 010, 08, 0x1F, 0b11, 0o7, 1_000, '1', -9223372036854775808, +7, ~, 00501, 0_]"),
        serde_json::json!([false, true, "y", 8, "08", 31, 3, "0o7", 1000, "1", i64::MIN, 7, null, 321, 0])
    );
    assert_eq!(
        json("[1:30, -1:30.5, 1e3, 1.0e+3, 1.5e3, .5, -.5, 1., 2020-01-02, !!str 010, !!float 1]"),
        serde_json::json!([90, -90.5, "1e3", 1000.0, "1.5e3", 0.5, "-.5", 1.0, "2020-01-02", "010", 1.0])
    );
    assert_eq!(json("a:\nb: ''\nno: 1"), serde_json::json!({"a": null, "b": "", "no": 1}));
}

#[test]
fn own_keys_win_over_merged_ones_and_the_first_merged_over_later_ones() {
    let merged = json("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {z: 3, <<: [*a, *b]}");
    assert_eq!(merged["c"].to_string(), r#"{"y":1,"z":3,"x":1}"#);
}

#[test]
fn a_top_level_key_may_hold_anchors() {
    let text = format!("shared:\n  rows: &rows {ROWS}\n{}", chain(&["{<<: *rows, name: Mine}"]));
    assert_eq!(edges(&graph(&text)), ["Mine <"]);
}

#[test]
fn a_byte_order_mark_and_crlf_change_neither_values_nor_lines() {
    let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(json(&saved("a: |\n  x\n  y\nb: 1\n")), serde_json::json!({"a": "x\ny\n", "b": 1}));
    refused(&saved(&chain(&[ROWS, "{type: Nope}"])), &["line 5"]);
}

#[test]
fn malformed_yaml_is_refused_with_its_line() {
    refused("a: 1\nb: 2\na: 3", &["line 3", "`a` is also on line 1"]);
    refused("a: 1\nb: c: d", &["line 2", "invalid YAML"]);
    refused("a: 1\n---\nb: 1", &["line 3", "second YAML document"]);
    refused("a: 1\nb: *c", &["line 2", "invalid YAML"]);
    refused("a: &a [*a]", &["line 1", "own anchor"]);
    refused("a: 9223372036854775808", &["64 bits", "quote it"]);
    refused("a: !!python/object:os.system {}", &["tag"]);
    refused("a: {{ b }}", &["a key must be"]);
    refused("", &["`pipeline`"]);
}

#[test]
fn size_depth_and_alias_expansion_are_limited() {
    refused(&" ".repeat(5 << 20), &["over 4 MiB"]);
    refused(&format!("{}{}", "[".repeat(100), "]".repeat(100)), &["over 64 deep"]);
    let aliases = |count: usize, copies: usize| {
        let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(copies));
        format!("a0: &a0 x\n{}", (1..count).map(level).join(""))
    };
    refused(&aliases(20, 10), &["aliases expand"]);
    refused(&aliases(100, 1), &["over 64 deep"]);
}
