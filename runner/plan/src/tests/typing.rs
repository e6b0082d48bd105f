use super::*;

/// The fields that a step gives on [`ROWS`].
#[track_caller]
fn output(kind: &str, config: &str) -> String {
    fields(&graph(&applying(kind, config)), kind, 0)
}

fn applying(kind: &str, config: &str) -> String {
    chain(&[ROWS, &format!("{{type: {kind}, config: {{{config}}}}}"), LOG])
}

#[test]
fn map_to_fields_appends_after_the_fields_that_it_keeps() {
    let config = "language: python, append: true, drop: [n, xs], fields: {n: n / 2, one: 1, t: true}";
    assert_eq!(output("MapToFields", config), "k:Utf8 x:Float64 b:Boolean n:Float64 one:Int64 t:Boolean");
    assert_eq!(output("MapToFields", "fields: {y: {expression: n, output_type: number}}"), "y:Float64");
    assert_eq!(output("MapToFields", "language: calcite, fields: {y: UPPER(k)}"), "y:Utf8");
    refused(&applying("MapToFields", "append: true, fields: {n: x}"), &["line 5, step MapToFields", "`drop`"]);
    refused(&applying("MapToFields", "append: true, drop: xss"), &["unknown field `xss`", "`xs`"]);
}

#[test]
fn an_expressions_error_has_the_expressions_own_line() {
    let config = "language: python, fields: {\n    y: n,\n    z: len(xss)}";
    refused(&applying("MapToFields", config), &["line 7, step MapToFields", "xss"]);
}

#[test]
fn explode_replaces_lists_with_their_items() {
    assert_eq!(output("Explode", "fields: xs"), "k:Utf8 n:Int64 x:Float64 b:Boolean xs:Int64");
    refused(&applying("Explode", "fields: k"), &["only lists"]);
}

#[test]
fn timestamps_and_partitions_need_fitting_types() {
    refused(&applying("AssignTimestamps", "timestamp: b"), &["line 5, step AssignTimestamps", "seconds"]);
    refused(&applying("Partition", "by: n, outputs: [a]"), &["one of `outputs`"]);
}

#[test]
fn a_partitions_outputs_are_its_names_then_unknown_then_errors() {
    let split = "{type: Partition, name: P, input: Create,
        config: {by: k, outputs: [a, b], unknown_output: rest, error_handling: {output: bad}}}";
    let reading = |output: &str| format!("{{type: Flatten, name: {output}, input: P.{output}}}");
    let text = composite(&[ROWS, split, &reading("b"), &reading("rest"), &reading("bad")]);
    assert_eq!(edges(&graph(&text))[2..], ["b < P:1", "rest < P:2", "bad < P:3"]);
    assert_eq!(edges(&graph(&text.replace("[a, b]", "[rest, b]")))[2], "P/Flatten[rest] < P P:2");
}

#[test]
fn combine_takes_each_shorthand_and_types_each_function() {
    let config = "group_by: k, combine: {n: sum, x: {fn: max}, trues: {value: b, fn: {type: sum}},
        avg: {value: n * 2, fn: mean}, rows: {value: k, fn: count}, some: {value: n, fn: any},
        ks: {value: k, fn: group}, xs: concat}";
    assert_eq!(
        output("Combine", config),
        "k:Utf8 n:Int64 x:Float64 trues:Int64 avg:Float64 rows:Int64 some:Boolean ks:[Utf8] xs:[Int64]"
    );
}

#[test]
fn sql_combines_skip_nulls_so_count_reads_its_field() {
    let config = "language: sql, group_by: [], combine: {rows: COUNT(*), ks: count(k), y: {fn: sum, value: (n + 1)}}";
    let graph = graph(&applying("Combine", config));
    assert_eq!(fields(&graph, "Combine", 0), "rows:Int64 ks:Int64 y:Int64");
    assert_eq!(fields(&graph, "Create", 0), "k:Utf8 n:Int64");
    assert!(matches!(&step(&graph, "Combine").transform, Transform::Combine(combine) if combine.skips_nulls));
}

#[test]
fn combine_refuses_values_that_its_function_cannot_take() {
    refused(&applying("Combine", "group_by: n, combine: {k: sum}"), &["line 5, step Combine", "`k`", "add up"]);
    refused(&applying("Combine", "group_by: n, combine: {xs: min}"), &["single values"]);
    refused(&applying("Combine", "group_by: n, combine: {k: concat}"), &["`group`"]);
    refused(&applying("Combine", "group_by: n, combine: {total: count}"), &["total"]);
    refused(&applying("Combine", "group_by: xss, combine: {n: sum}"), &["unknown field `xss`"]);
}

fn flattening(a: &str, b: &str) -> String {
    let create = |name, row| format!("{{type: Create, name: {name}, config: {{elements: [{row}]}}}}");
    composite(&[&create("A", a), &create("B", b), "{type: LogForTesting, name: L, input: [A, B]}"])
}

#[test]
fn flatten_maps_only_the_inputs_that_differ_from_the_union() {
    let graph = graph(&flattening("{a: 1, b: null}", "{c: true, b: x, a: 0.5}"));
    assert_eq!(fields(&graph, "L/Flatten", 0), "a:Float64 b:Utf8 c:Boolean");
    assert_eq!(edges(&graph)[2..4], ["L/Flatten/UnifySchema[0] < A", "L/Flatten < L/Flatten/UnifySchema[0] B"]);
    refused(&flattening("{s: {a: 1}}", "{s: {a: x}}"), &["line 6, step L/Flatten", "`s.a`", "`B`", "MapToFields"]);
}

#[test]
fn flatten_unifies_nested_fields() {
    let graph = graph(&flattening("{s: {a: 1, xs: []}}", "{s: {xs: [x], a: 0.5}}"));
    assert_eq!(fields(&graph, "L/Flatten", 0), "s:{a:Float64 xs:[Utf8]}");
}

#[test]
fn flatten_fills_the_nested_fields_that_an_input_lacks_with_nulls() {
    let graph = graph(&flattening("{s: {a: 1}}", "{s: {b: x}}"));
    let Transform::Create(rows) = &step(&graph, "A").transform else { panic!() };
    let Transform::MapToFields(exprs) = &step(&graph, "L/Flatten/UnifySchema[0]").transform else { panic!() };
    let widened = exprs[0].evaluate(rows).values;
    assert_eq!(arrow::util::display::array_value_to_string(&widened, 0).unwrap(), "{a: 1, b: }");
}

#[test]
fn output_schema_sends_its_failures_to_the_steps_error_output() {
    let map = "{type: MapToFields, name: M, input: Create, config: {append: true, drop: n, fields: {n: x},
        error_handling: {output: bad}, output_schema: {type: object, properties: {n: {minimum: 2}}}}}";
    let text = composite(&[ROWS, map, "{type: Flatten, input: M}", "{type: LogForTesting, input: M.bad}"]);
    let graph = graph(&text);
    assert!(edges(&graph).contains(&"Flatten < M/EnforceOutputSchema".to_owned()));
    assert_eq!(
        fields(&graph, "M/Flatten[bad]", 0),
        "element:{k:Utf8 n:Float64 x:Float64 b:Boolean xs:[Int64]} msg:Utf8 stack:Utf8"
    );
    refused(&text.replace("{n: x}", "{n: k}"), &["`element.n`", "ValidateWithSchema"]);
}

#[test]
fn output_type_fails_a_null_unless_it_is_nullable() {
    let failures = |output_type: &str| {
        let map =
            format!("{{type: MapToFields, config: {{fields: {{y: {{expression: n, output_type: {output_type}}}}}}}}}");
        let graph = graph(&chain(&["{type: Create, config: {elements: [{n: 1}, {}]}}", &map, LOG]));
        match (&graph.steps[0].transform, &graph.steps[1].transform) {
            (Transform::Create(rows), Transform::MapToFields(exprs)) => exprs[0].evaluate(rows).errors.len(),
            _ => panic!(),
        }
    };
    let types = ["integer", "{type: [integer, 'null']}", "{type: integer, nullable: true}"];
    assert_eq!(types.map(failures), [1, 0, 0]);
}

#[test]
fn a_sink_that_cannot_take_the_fields_is_refused() {
    refused(&chain(&[ROWS, "{type: WriteToText, config: {path: out}}"]), &["line 5, step WriteToText"]);
}
