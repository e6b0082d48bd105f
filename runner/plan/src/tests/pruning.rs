use super::*;

/// A graph that reads one JSON record, with more `config` for the read, and then has the given steps.
fn reading(kind: &str, config: &str, steps: &[&str]) -> Graph {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("clicks.json");
    std::fs::write(&path, r#"{"ts": 1, "page": "a", "agent": "b", "cents": 2, "tags": ["c"]}"#).unwrap();
    let read = format!("{{type: ReadFromJson, name: Read, config: {{path: '{}', {config}}}}}", path.display());
    graph(&pipeline(kind, &[&[read.as_str()], steps].concat()))
}

#[test]
fn a_read_keeps_only_what_steps_use_and_each_step_only_what_later_ones_do() {
    let steps = [
        "{type: AssignTimestamps, config: {language: python, timestamp: ts / 1000}}",
        "{type: WindowInto, windowing: {type: fixed, size: 60s}}",
        "{type: Combine, config: {group_by: page, combine: {views: {value: agent, fn: count}, cents: sum}}}",
        "{type: WriteToJson, config: {path: out}}",
    ];
    let graph = reading("chain", "", &steps);
    assert_eq!(fields(&graph, "Read", 0), "ts:Int64 page:Utf8 cents:Int64");
    assert_eq!(fields(&graph, "AssignTimestamps", 0), "page:Utf8 cents:Int64");
    assert_eq!(fields(&graph, "Combine", 0), "page:Utf8 views:Int64 cents:Int64");
}

#[test]
fn computed_fields_stay_because_they_can_fail() {
    let map = "{type: MapToFields, name: M, config: {language: python, append: true, fields: {y: 1 / cents, z: ts}}}";
    let graph = reading("chain", "", &[map, "{type: MapToFields, config: {fields: {page: page}}}", LOG]);
    assert_eq!(fields(&graph, "M", 0), "page:Utf8 y:Float64");
    assert_eq!(fields(&graph, "Read", 0), "page:Utf8 cents:Int64");
}

#[test]
fn an_exploded_field_is_read_even_if_its_items_are_not() {
    let steps = ["{type: Explode, config: {fields: tags}}", "{type: MapToFields, config: {fields: {ts: ts}}}", LOG];
    let graph = reading("chain", "", &steps);
    assert_eq!(fields(&graph, "Read", 0), "ts:Int64 tags:[Utf8]");
    assert_eq!(fields(&graph, "Explode", 0), "ts:Int64");
}

#[test]
fn an_error_output_needs_the_whole_row_only_if_its_element_is_used() {
    let with = |field: &str| {
        let filter = "{type: Filter, input: Read, config: {keep: cents > 0, error_handling: {output: bad}}}";
        let map = format!("{{type: MapToFields, input: Filter.bad, config: {{fields: {{y: {field}}}}}}}");
        reading("composite", "", &[filter, &map, "{type: LogForTesting, input: MapToFields}"])
    };
    let all = "ts:Int64 page:Utf8 agent:Utf8 cents:Int64 tags:[Utf8]";
    assert_eq!(fields(&with("element"), "Read", 0), all);
    assert_eq!(fields(&with("element"), "MapToFields", 0), format!("y:{{{all}}}"));
    assert_eq!(fields(&with("msg"), "Read", 0), "cents:Int64");
    assert_eq!(fields(&with("msg"), "Filter", 1), "msg:Utf8");
}

#[test]
fn a_read_keeps_the_fields_that_its_schema_declares_and_fails_records_as_text() {
    let config = "schema: {type: object, properties: {ts: {type: number}}}, error_handling: {output: bad}";
    let graph = reading("composite", config, &["{type: LogForTesting, input: Read.bad}"]);
    assert_eq!(fields(&graph, "Read", 0), "ts:Float64");
    assert_eq!(fields(&graph, "Read", 1), "element:Utf8 msg:Utf8 stack:Utf8");
}

#[test]
fn a_flattens_inputs_still_agree_when_one_is_also_read_whole() {
    let steps = [
        "{type: Filter, input: Read, config: {keep: cents > 0}}",
        "{type: LogForTesting, input: Read}",
        "{type: Combine, name: C, input: [Read, Filter], config: {group_by: page, combine: {}}}",
    ];
    let graph = reading("composite", "", &steps);
    assert_eq!(edges(&graph)[3..5], ["C/Flatten/Project[0] < Read", "C/Flatten < C/Flatten/Project[0] Filter"]);
    assert_eq!(fields(&graph, "C/Flatten", 0), "page:Utf8");
}

#[test]
fn rows_keep_their_number_when_no_field_is_needed() {
    let graph = graph(&chain(&[ROWS, "{type: Combine, config: {group_by: [], combine: {n: count}}}"]));
    let Transform::Create(rows) = &graph.steps[0].transform else { panic!() };
    assert_eq!((rows.num_rows(), rows.num_columns()), (1, 0));
}
