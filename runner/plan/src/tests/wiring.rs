use weirline_model::WindowFn;

use super::*;

const A: &str = "{type: Create, name: A, config: {elements: [1]}}";
const B: &str = "{type: Create, name: B, config: {elements: [2]}}";
const RISKY: &str = "{type: LogForTesting, name: Risky, input: A, config: {error_handling: {output: bad}}}";
const MINUTES: WindowFn = WindowFn::Fixed { size: 60_000, offset: 0 };

#[test]
fn a_chain_runs_from_source_to_sink_and_numbers_repeated_names() {
    let text = format!("{}  source: {A}\n  sink: {{type: Flatten, name: LogForTesting}}", chain(&[LOG, LOG]));
    assert_eq!(
        edges(&graph(&text)),
        ["A <", "LogForTesting#2 < A", "LogForTesting#3 < LogForTesting#2", "LogForTesting < LogForTesting#3"]
    );
}

#[test]
fn names_do_not_depend_on_lines() {
    let text = chain(&[A, LOG, "{type: LogForTesting, windowing: {type: global}}"]);
    assert_eq!(edges(&graph(&text)), edges(&graph(&text.replace('\n', "\n\n"))));
}

#[test]
fn steps_may_come_in_any_order_and_be_named_by_type() {
    let text = composite(&["{type: LogForTesting, input: v1.2}", "{type: Flatten, name: v1.2, input: Create.out}", A]);
    assert_eq!(edges(&graph(&text)), ["A <", "v1.2 < A", "LogForTesting < v1.2"]);
}

#[test]
fn several_inputs_are_flattened() {
    let text = composite(&[
        A,
        B,
        "{type: LogForTesting, name: L, input: [A, B]}",
        "{type: Flatten, input: {x: L, y: A}}",
        "{type: AssertEqual, input: Flatten, config: {elements: []}}",
    ]);
    assert_eq!(edges(&graph(&text))[2..5], ["L/Flatten < A B", "L < L/Flatten", "Flatten < L A"]);
}

#[test]
fn a_composite_has_named_inputs_and_outputs() {
    let outer = "{type: composite, name: Outer, input: {left: A, right: B}, output: {one: L, two: Inner}, transforms: [
        {type: LogForTesting, name: L, input: left},
        {type: chain, name: Inner, input: right, transforms: [{type: LogForTesting, name: L}]}]}";
    let text = composite(&[A, B, outer, "{type: Flatten, input: [Outer.two, Outer.one]}"]);
    assert_eq!(edges(&graph(&text))[2..], ["Outer/L < A", "Outer/Inner/L < B", "Flatten < Outer/Inner/L Outer/L"]);
    refused(&composite(&[A, B, outer, "{type: Flatten, input: Outer}"]), &["`one`, `two`", "`input: Outer.one`"]);
}

#[test]
fn a_composite_with_an_input_chains_steps_that_name_none() {
    let text = chain(&[A, "{type: composite, transforms: [{type: Flatten}, {type: LogForTesting}]}", LOG]);
    assert_eq!(
        edges(&graph(&text))[1..],
        [
            "Composite/Flatten < A",
            "Composite/LogForTesting < Composite/Flatten",
            "LogForTesting < Composite/LogForTesting"
        ]
    );
}

#[test]
fn a_chain_reads_its_error_outputs_in_extra_transforms() {
    let inner = "{type: chain, transforms: [{type: LogForTesting, name: L, config: {error_handling: {output: bad}}}],
        extra_transforms: [{type: AssertEqual, input: L.bad, config: {elements: []}}]}";
    assert_eq!(
        edges(&graph(&chain(&[A, inner, LOG])))[1..],
        ["Chain/L < A", "Chain/AssertEqual < Chain/L:1", "LogForTesting < Chain/L"]
    );
}

#[test]
fn an_error_output_must_be_read() {
    refused(&composite(&[A, RISKY]), &["line 5, step Risky", "`input: Risky.bad`"]);
    let exported = format!("{{type: composite, output: {{bad: Risky.bad}}, transforms: [{A}, {RISKY}]}}");
    refused(&composite(&[&exported]), &["step Composite/Risky", "nothing reads"]);
    let text = composite(&[A, RISKY, "{type: Flatten, input: Risky.bad}", "{type: LogForTesting, input: Risky.good}"]);
    assert_eq!(edges(&graph(&text))[2..], ["Flatten < Risky:1", "LogForTesting < Risky"]);
}

#[test]
fn windowing_applies_to_a_steps_inputs_or_a_sources_outputs() {
    let source = "{type: Create, config: {elements: [1]}, windowing: {type: fixed, size: 1m}}";
    let graph = graph(&chain(&[source, "{type: Flatten, name: F, windowing: {type: global}}"]));
    assert_eq!(
        edges(&graph)[1..],
        ["Create/WindowInto < Create", "F/WindowInto[0] < Create/WindowInto", "F < F/WindowInto[0]"]
    );
    let windows = graph.steps.iter().map(|step| step.outputs[0].window_fn).collect_vec();
    assert_eq!(windows, [WindowFn::Global, MINUTES, WindowFn::Global, WindowFn::Global]);
}

#[test]
fn a_pipelines_windowing_reaches_every_source_without_its_own() {
    let own = "{type: Create, name: Own, config: {elements: [1]}, windowing: {type: global}}";
    let nested = format!("{{type: chain, transforms: [{A}, {LOG}]}}");
    let steps = composite(&[own, &nested, "{type: Flatten, input: Own}"]);
    let graph = graph(&format!("{steps}  windowing: {{type: fixed, size: 60}}"));
    assert_eq!(step(&graph, "Chain/LogForTesting").outputs[0].window_fn, MINUTES);
    assert_eq!(step(&graph, "Flatten").outputs[0].window_fn, WindowFn::Global);
}

#[test]
fn rows_move_to_the_windows_of_their_new_timestamps() {
    let steps = chain(&[A, "{type: AssignTimestamps, name: T, config: {timestamp: element}}", LOG]);
    let graph = graph(&format!("{steps}  windowing: {{type: fixed, size: 60}}"));
    assert_eq!(edges(&graph)[3..], ["T/WindowInto[timestamps] < T", "LogForTesting < T/WindowInto[timestamps]"]);
    assert!(matches!(graph.steps[3].transform, Transform::WindowInto(MINUTES)));
    refused(&format!("{steps}  windowing: {{type: sliding, size: 2, period: 1}}"), &["line 5, step T", "repeated"]);
}

#[test]
fn inputs_in_different_windows_are_refused_unless_the_step_has_its_own() {
    let windowed = "{type: WindowInto, input: A, windowing: {type: sessions, gap: 1500ms}}";
    let text = composite(&[A, windowed, "{type: LogForTesting, input: [A, WindowInto]}"]);
    refused(&text, &["line 6, step LogForTesting", "`A` is in the global window", "gap of 1.5s", "set `windowing`"]);
    let graph = graph(&text.replace("WindowInto]", "WindowInto], windowing: {type: fixed, size: 1m}"));
    assert_eq!(step(&graph, "LogForTesting").outputs[0].window_fn, MINUTES);
}

#[test]
fn wrong_references_name_the_line_the_step_and_a_way_out() {
    let reading = |input: &str| composite(&[A, B, RISKY, &format!("{{type: LogForTesting, name: L, input: {input}}}")]);
    refused(&reading("Riski"), &["line 7, step L", "did you mean `Risky`?"]);
    refused(&reading("Risky.bda"), &["line 7, step L", "`bda`", "`bad`"]);
    refused(&reading("Create"), &["lines 4, 5", "`name`"]);
    refused(&reading("L"), &["cycle: `L` reads `L`"]);
    refused(&reading("{x: A, y: B}"), &["takes one input"]);
    refused(&reading("[]"), &["has no input"]);
    let cycle = ["{type: Flatten, name: X, input: [A, Y]}", "{type: Flatten, name: Y, input: X}", A];
    refused(&composite(&cycle), &["line 4, step X", "`X` reads `Y` reads `X`"]);
}

#[test]
fn misplaced_steps_are_refused() {
    refused(&composite(&[A, LOG]), &["line 5, step LogForTesting", "`type: chain`"]);
    refused(&chain(&[A, B]), &["line 5, step B", "takes no input"]);
    refused(&chain(&[A, RISKY]), &["line 5, step Risky", "implied in a chain"]);
    refused(&chain(&[A, "{type: WriteToJson, config: {path: x}}", LOG]), &["line 6", "`WriteToJson` has no output"]);
    refused(&chain(&[]), &["no steps"]);
    refused(&chain(&[A, "{name: X}"]), &["line 5, step X", "`type` is missing"]);
    refused(&chain(&vec![LOG; 2001]), &["over 2000 steps"]);
}

#[test]
fn two_sinks_may_not_share_a_path() {
    let sinks = |one: &str, other: &str| {
        let sink = |kind, path| format!("{{type: {kind}, input: A, config: {{path: '{path}'}}}}");
        composite(&[A, &sink("WriteToJson", one), &sink("WriteToCsv", other)])
    };
    refused(&sinks("out/a", "./out//a"), &["line 6, step WriteToCsv", "`WriteToJson` on line 5"]);
    refused(&sinks("/out/a", "file:///out/a"), &["also writes"]);
    Pipeline::parse(&sinks("out/a", "out/ab"), weirline_control::Mode::Batch).unwrap();
}
