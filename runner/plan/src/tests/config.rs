use weirline_files::{CsvOptions, Format};
use weirline_model::WindowFn;

use super::*;

/// Refused by [`Pipeline::parse`] alone, at the step's line.
#[track_caller]
fn refused_step(step: &str, parts: &[&str]) {
    let text = if step.contains("type: Read") { chain(&[step]) } else { chain(&[ROWS, step]) };
    let error = Pipeline::parse(&text, weirline_control::Mode::Batch).unwrap_err();
    assert_eq!(error.line, Some(text.lines().count()), "{error}");
    assert!(error.step.is_some(), "{error}");
    refused(&text, parts);
}

fn window_fn(windowing: &str) -> WindowFn {
    let graph = graph(&chain(&[ROWS, &format!("{{type: WindowInto, config: {{windowing: {windowing}}}}}")]));
    step(&graph, "WindowInto").outputs[0].window_fn
}

#[test]
fn misspelt_names_get_a_suggestion() {
    refused_step("{type: MapToField}", &["unknown type `MapToField`", "`MapToFields`?"]);
    refused_step("{type: Filter, confg: {}}", &["`config`?"]);
    refused_step("{type: Filter, config: {kep: b}}", &["`keep`?"]);
    refused_step("{type: Filter, keep: b}", &["under `config`"]);
    refused_step("{type: Filter, config: {keep: b, language: pyton}}", &["`python`?"]);
    refused_step("{type: Combine, config: {group_by: k, combine: {n: summ}}}", &["combine fn `summ`", "`sum`?"]);
    refused_step("{type: WindowInto, windowing: {type: session, gap: 1}}", &["`sessions`?"]);
    refused(&format!("{}optoins: {{}}", chain(&[ROWS])), &["line 5", "`options`?"]);
}

#[test]
fn what_beam_has_and_weirline_lacks_is_refused_by_name() {
    refused_step("{type: WriteToKinesis}", &["`WriteToKinesis` is a Beam transform"]);
    refused_step("{type: Filter, config: {language: java, keep: b}}", &["`java` is not supported"]);
    refused_step("{type: Combine, config: {group_by: k, combine: {n: my.Fn}}}", &["`my.Fn`", "needs a Beam SDK"]);
    refused_step("{type: Filter, config: {language: sql, keep: {callable: f}}}", &["SQL runs only natively"]);
}

#[test]
fn what_python_can_run_asks_for_the_sdk_and_a_mistake_does_not() {
    let keep = |source: &str| format!("{{type: Filter, config: {{language: python, keep: {source}}}}}");
    for (step, cause, needs_sdk) in [
        ("{type: PyTransform}".to_owned(), "`PyTransform` needs Beam's Python SDK", true),
        ("{type: Filter, config: {language: javascript, keep: b}}".to_owned(), "`javascript` needs", true),
        (keep("{callable: f}"), "`callable` needs", true),
        (keep("'[y for y in xs]'"), "a comprehension", true),
        (keep("hex(n)"), "`hex`", true),
        (keep("k.swapcase()"), "`swapcase`", true),
        (keep("hexx(n)"), "`hexx`", false),
        (keep("k + 1"), "unsupported operand", false),
        (keep("missing"), "`missing`", false),
    ] {
        let error = super::try_graph(&chain(&[ROWS, &step])).unwrap_err();
        assert!(error.message.contains(cause) && error.step.is_some(), "{error}");
        assert_eq!((error.line, error.needs_sdk), (Some(5), needs_sdk), "{error}");
    }
}

#[test]
fn no_key_is_ignored() {
    refused_step("{type: Flatten, resource_hints: {min_ram: 1GB}}", &["`resource_hints`", "machineType"]);
    refused_step("{type: MapToFields, config: {fields: {}, dependencies: [x]}}", &["`dependencies`"]);
    refused_step("{type: Flatten, output: x}", &["unknown key `output`"]);
    refused_step("{type: Filter, config: {keep: b, error_handling: {output: e, timeout: 1}}}", &["`timeout`"]);
    refused_step("{type: ReadFromParquet, config: {path: x, error_handling: {output: e}}}", &["`error_handling`"]);
    refused_step("{type: WindowInto, windowing: {type: global, size: 1}}", &["unknown key `size`"]);
    refused_step("{type: WindowInto, windowing: {type: global}, config: {windowing: {}}}", &["on the step too"]);
    refused(&chain(&["{type: Create, config: {elements: [], reshuffle: false}}"]), &["`reshuffle`"]);
    let with = |top: &str| format!("{}{top}", chain(&[ROWS]));
    refused(&with("tests: []"), &["line 5", "`tests`"]);
    refused(&with("providers: python"), &["`providers`"]);
    refused(&with("options: {streaming: true}"), &["`streaming`"]);
    refused(&with("options: {num_workers: 3}"), &["`num_workers`"]);
    graph(&with("options: {streaming: false, yaml_experimental_features: Combine}"));
}

#[test]
fn contradictory_config_is_refused() {
    refused_step("{type: MapToFields, config: {fields: {}, drop: k}}", &["`append: true`"]);
    refused_step("{type: Explode, config: {fields: [xs, ys]}}", &["`cross_product`"]);
    refused_step("{type: Partition, config: {by: k, outputs: [yes, no]}}", &["a boolean", "quotes"]);
    refused_step("{type: Partition, config: {by: k, outputs: [a], error_handling: {output: a}}}", &["already names"]);
    refused_step("{type: Filter, config: {keep: b, error_handling: {output: e, threshold: 5}}}", &["from 0 to 1"]);
    refused_step("{type: Combine, config: {group_by: k, combine: {k: count}}}", &["also in `group_by`"]);
    refused_step("{type: MapToFields, config: {fields: {ys: [n, n]}}}", &["is a list", "quotes"]);
}

#[test]
fn a_sql_aggregate_is_one_plain_call() {
    let combine =
        |call| format!("{{type: Combine, config: {{language: sql, group_by: k, combine: {{y: \"{call}\"}}}}}}");
    refused_step(&combine("sum(n) / count(n)"), &["not one aggregate call"]);
    refused_step(&combine("sum(n) + 1"), &["not one aggregate call"]);
    refused_step(&combine("count(DISTINCT n)"), &["`DISTINCT`"]);
    refused_step(&combine("stddev(n)"), &["`stddev`", "`avg`"]);
}

#[test]
fn durations_have_beams_units() {
    assert_eq!(window_fn("{type: fixed, size: 1.1, offset: -100ms}"), WindowFn::Fixed { size: 1100, offset: 1000 });
    assert_eq!(
        window_fn("{type: sliding, size: 1d, period: 1.5h, offset: 2 m}"),
        WindowFn::Sliding { size: 86_400_000, period: 5_400_000, offset: 120_000 }
    );
    assert_eq!(window_fn(r#"'{"type": "sessions", "gap": "0.007s"}'"#), WindowFn::Sessions { gap: 7 });
}

#[test]
fn impossible_windows_are_refused() {
    let fixed = |size| format!("{{type: WindowInto, windowing: {{type: fixed, size: {size}}}}}");
    refused_step(&fixed("0"), &["above zero"]);
    refused_step(&fixed("1.5ms"), &["fraction of a millisecond"]);
    refused_step(&fixed("400000d"), &["thousand years"]);
    refused_step(&fixed("5min"), &["not a duration"]);
    refused_step(&fixed(".nan"), &["not a duration"]);
    refused_step("{type: WindowInto, windowing: {type: sliding, size: 100001, period: 1}}", &["over 100000 windows"]);
}

#[test]
fn a_read_gives_its_full_name_line_and_options() {
    let read = "{type: ReadFromCsv, config: {path: '*.tsv', delimiter: '\\t', comment: '#', filename_column: file,
        schema: {type: object, properties: {zip: {type: [string, 'null']}, n: {type: integer}}}}}";
    let pipeline = Pipeline::parse(
        &chain(&[&format!("{{type: chain, name: In, transforms: [{read}]}}")]),
        weirline_control::Mode::Batch,
    )
    .unwrap();
    let [(name, line, spec)] = pipeline.reads()[..] else { panic!() };
    assert_eq!((name, line, spec.path.as_str()), ("In/ReadFromCsv", 4, "*.tsv"));
    let options = CsvOptions { delimiter: b'\t', comment: Some(b'#'), filename_column: Some("file".into()) };
    assert_eq!(spec.format, Format::Csv(options));
    let types = spec.schema.as_ref().unwrap().fields().iter().map(|field| field.data_type().clone()).collect_vec();
    assert_eq!(types, [DataType::Utf8, DataType::Int64]);
}

#[test]
fn a_reads_schema_gives_types_and_nothing_else() {
    let read = |schema| format!("{{type: ReadFromJson, config: {{path: x, schema: {schema}}}}}");
    refused_step(&read("{type: object, properties: {n: {type: integer, minimum: 0}}}"), &["`minimum`", "Validate"]);
    refused_step(&read("{type: object, properties: {n: {type: integr}}}"), &["`integer`?"]);
    refused_step(&read("{type: string}"), &["`type: object`"]);
    refused_step("{type: ReadFromCsv, config: {path: x, delimiter: '||'}}", &["one ASCII character"]);
}
