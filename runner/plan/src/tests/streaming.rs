//! Boundedness, watermarks, triggers and Kafka's config.

use std::time::Duration;

use weirline_control::Mode;
use weirline_model::{Merging, TimestampTransform, Trigger, WindowingStrategy};

use super::{LOG, ROWS, chain, composite, fields, graph, refused, step, try_graph_in};
use crate::{Graph, KafkaRead, KafkaStart, KafkaTimestamps, Transform};

const CLOCK: &str = "{type: AssignTimestamps, name: Clock, config: {timestamp: n, max_out_of_order: 2s}}";
const NO_CLOCK: &str = "{type: AssignTimestamps, name: Stamp, config: {timestamp: n}}";
const MINUTES: &str = "type: fixed, size: 1m";

fn kafka(more: &str) -> String {
    let schema = r#"'{"type": "object", "properties": {"k": {"type": "string"}, "n": {"type": "integer"}}}'"#;
    format!(
        "{{type: ReadFromKafka, name: In, config: {{bootstrap_servers: b, topic: t, format: JSON, schema: {schema}, {more}}}}}"
    )
}

fn sum(name: &str, windowing: &str) -> String {
    let windowing = if windowing.is_empty() { String::new() } else { format!(", windowing: {{{windowing}}}") };
    format!("{{type: Combine, name: {name}, config: {{group_by: k, combine: {{n: sum}}}}{windowing}}}")
}

fn from(input: &str, step: &str) -> String {
    format!("{{input: {input}, {}", &step[1..])
}

fn file(folder: &tempfile::TempDir, more: &str) -> String {
    let path = folder.path().join("rows.json");
    std::fs::write(&path, r#"{"k": "a", "n": 1}"#).unwrap();
    format!("{{type: ReadFromJson, name: In, config: {{path: '{}', {more}}}}}", path.display())
}

#[track_caller]
fn streamed(text: &str) -> Graph {
    try_graph_in(Mode::Streaming, text).unwrap()
}

#[track_caller]
fn refused_stream(text: &str, part: &str) {
    let Err(error) = try_graph_in(Mode::Streaming, text) else { panic!("accepted: {text}") };
    assert!(error.to_string().contains(part), "{part:?} is not in: {error}");
}

fn strategy(graph: &Graph, name: &str) -> Option<WindowingStrategy> {
    let Transform::Combine(combine) = &step(graph, name).transform else { panic!("{name}") };
    combine.strategy.clone()
}

fn read(graph: &Graph) -> &KafkaRead {
    let Transform::ReadFromKafka(read) = &step(graph, "In").transform else { panic!() };
    read
}

#[test]
fn endless_reads_are_refused_in_batch() {
    let folder = tempfile::tempdir().unwrap();
    for source in [kafka(""), file(&folder, "watch_interval: 5s")] {
        refused(&chain(&[&source, LOG]), &["line 4, step In", "`mode: Streaming`", "`--streaming`"]);
    }
}

#[test]
fn a_file_read_is_a_stream_only_if_it_is_watched_or_has_a_clock_in_streaming_mode() {
    let folder = tempfile::tempdir().unwrap();
    let clocked = chain(&[&file(&folder, ""), LOG, CLOCK, &sum("Sum", MINUTES)]);
    let stream = streamed(&clocked);
    assert!(
        matches!(&stream.steps[0].transform, Transform::Stream(it) if it.is_reassigned && it.watch_interval.is_none())
    );
    assert!(matches!(
        step(&stream, "Clock").transform,
        Transform::AssignTimestamps { max_out_of_order: Some(2000), .. }
    ));
    assert!(stream.steps.iter().flat_map(|step| &step.outputs).all(|output| !output.bounded));

    for bounded in [graph(&clocked), streamed(&clocked.replace(", max_out_of_order: 2s", ""))] {
        assert!(matches!(bounded.steps[0].transform, Transform::Read(..)));
        assert!(matches!(
            step(&bounded, "Clock").transform,
            Transform::AssignTimestamps { max_out_of_order: None, .. }
        ));
        assert!(bounded.steps.iter().flat_map(|step| &step.outputs).all(|output| output.bounded));
        assert_eq!(strategy(&bounded, "Sum"), None);
    }

    let watched = streamed(&chain(&[&file(&folder, "watch_interval: 5s"), LOG]));
    let Transform::Stream(watched) = &watched.steps[0].transform else { panic!() };
    assert_eq!((watched.watch_interval, watched.is_reassigned), (Some(Duration::from_secs(5)), false));
}

#[test]
fn a_clock_reaches_every_source_through_flattens_and_error_outputs() {
    let folder = tempfile::tempdir().unwrap();
    let graph = streamed(&composite(&[
        &kafka("error_handling: {output: bad}"),
        &file(&folder, "").replace("name: In", "name: File"),
        ROWS,
        "{type: MapToFields, name: Mend, input: In.bad, config: {fields: {n: '0'}}}",
        &from("[Mend, File, Create]", CLOCK),
    ]));
    assert_eq!(read(&graph).timestamps, KafkaTimestamps::Reassigned);
    assert!(matches!(step(&graph, "File").transform, Transform::Stream(_)));
    assert!(step(&graph, "Create").outputs[0].bounded && !step(&graph, "Clock").outputs[0].bounded);
}

#[test]
fn conflicting_uses_of_a_sources_time_are_refused() {
    let (source, clock, by_window) = (kafka(""), from("In", CLOCK), sum("Sum", MINUTES));
    refused_stream(&composite(&[&source, &clock, &clock.replace("Clock", "Other")]), "already takes its watermark");
    refused_stream(&composite(&[&source, &clock, &from("In", &by_window)]), "step Sum: it groups by window on the");
    refused_stream(&chain(&[&source, &by_window, CLOCK]), "`Sum` lies between");
    refused_stream(&chain(&[&source, "{type: Reshuffle}", CLOCK]), "`Reshuffle` lies between");
    streamed(&composite(&[
        &source,
        &clock,
        &from("In", &sum("Sum", "type: global, triggering: {repeat: {count: 5}}")),
    ]));
}

#[test]
fn timestamps_that_the_watermark_does_not_follow_cannot_be_grouped_by_window() {
    let (source, by_window) = (kafka(""), sum("Sum", MINUTES));
    let sink = format!("{{type: WriteToJson, config: {{path: out}}, windowing: {{{MINUTES}}}}}");
    for steps in
        [&[&source, NO_CLOCK, &by_window][..], &[&source, CLOCK, NO_CLOCK, &by_window], &[&source, NO_CLOCK, &sink]]
    {
        refused_stream(
            &chain(steps),
            "that `Stamp` assigns, so rows would be late or windows never close; give that step `max_out_of_order`",
        );
    }
    streamed(&chain(&[&source, NO_CLOCK, CLOCK, &by_window]));
    streamed(&chain(&[&source, NO_CLOCK, LOG]));
}

#[test]
fn what_waits_for_the_end_is_refused_only_on_input_that_has_none() {
    let folder = tempfile::tempdir().unwrap();
    let repeated = sum("First", "type: global, triggering: {repeat: {count: 5}}");
    let threshold = "{type: chain, transforms: [{type: Filter, config: {keep: n, error_handling: {output: bad, threshold: 0.1}}}], extra_transforms: [{type: LogForTesting, input: Filter.bad}]}";
    let cases: [(&[&str], _); 4] = [
        (&[&sum("Sum", "")], "step Sum: it would never give a row"),
        (&[&repeated, &sum("Sum", MINUTES)], "at the end of time"),
        (&["{type: AssertEqual, config: {elements: []}}"], "AssertEqual compares at the end"),
        (&[threshold], "`threshold` is checked at the end"),
    ];
    for (steps, message) in cases {
        refused_stream(&chain(&[&[&kafka(""), CLOCK], steps].concat()), message);
        streamed(&chain(&[&[&file(&folder, ""), CLOCK], steps].concat()));
    }
}

#[test]
fn triggers_never_finish_and_continue_after_a_grouping() {
    let windowing = "type: sessions, gap: 1m, allowed_lateness: 1h, accumulation: accumulating, triggering: {early: {count: 9, delay: 3s}}";
    let graph = streamed(&chain(&[&kafka(""), &sum("First", windowing), &sum("Second", ""), &sum("Third", MINUTES)]));
    let around = |early| Trigger::AfterEndOfWindow {
        early: Some(Box::new(Trigger::AfterAny(early))),
        late: Some(Box::new(Trigger::ElementCount(1))),
    };
    let [first, second, third] = ["First", "Second", "Third"].map(|name| strategy(&graph, name).unwrap());
    let delay = Trigger::AfterProcessingTime(vec![TimestampTransform::Delay(3000)]);
    assert_eq!(first.trigger, around(vec![Trigger::ElementCount(9), delay]));
    assert_eq!((first.merging, first.allowed_lateness, first.accumulates), (Merging::Intersecting, 3_600_000, true));
    let trigger = around(vec![Trigger::ElementCount(1), Trigger::AfterSynchronizedProcessingTime]);
    assert_eq!(second, WindowingStrategy { trigger, ..first });
    assert_eq!((third.trigger, third.allowed_lateness, third.accumulates), (Trigger::Default, 0, false));
}

#[test]
fn windowing_that_would_have_no_effect_or_disagrees_is_refused() {
    for (windowing, message) in [
        ("type: global, allowed_lateness: 1s", "`allowed_lateness` has no effect"),
        ("type: fixed, size: 1, triggering: {late: {count: 1}}", "`late` has no effect without `allowed_lateness`"),
        ("type: fixed, size: 1, allowed_lateness: -1", "zero or more"),
        ("type: global, triggering: {}", "`triggering` is empty"),
        ("type: global, triggering: {repeat: {}}", "needs `count`, `delay` or both"),
        ("type: global, triggering: {repeat: {count: 0}}", "from 1 to"),
        ("type: global, triggering: {repeat: {count: 1}, early: {count: 1}}", "use either"),
        ("type: global, accumulation: retracting", "`discarding`, `accumulating`"),
    ] {
        refused(&chain(&[ROWS, &sum("Sum", windowing)]), &["line 5", message]);
    }
    let early = from("Create", &sum("Sum", "type: global, triggering: {repeat: {count: 2}}"));
    refused(&composite(&[ROWS, &early, &from("[Create, Sum]", LOG)]), &["differ in `triggering`"]);
}

#[test]
fn kafka_reads_have_beams_defaults_and_fields() {
    let plain = streamed(&chain(&[&kafka(""), LOG]));
    let KafkaRead { start, timestamps, idle_timeout, .. } = *read(&plain);
    assert_eq!((start, timestamps, idle_timeout), (KafkaStart::Latest, KafkaTimestamps::ProcessingTime, 30_000));
    assert_eq!(fields(&plain, "In", 0), "k:Utf8 n:Int64");

    let config = "auto_offset_reset_config: latest, consumer_config: {auto.offset.reset: earliest, check.crcs: true}";
    let tuned = streamed(&chain(&[&kafka(config), LOG]));
    assert_eq!(read(&tuned).start, KafkaStart::Earliest);
    assert_eq!(read(&tuned).cluster.properties, [("check.crcs".to_owned(), "true".to_owned())].into());
}

#[test]
fn what_kafka_cannot_honour_is_refused_by_name() {
    for key in ["confluent_schema_registry_url", "message_name", "max_read_time_seconds", "redistributed"] {
        refused_stream(&chain(&[&kafka(&format!("{key}: 1"))]), &format!("`{key}` is"));
    }
    refused_stream(&chain(&[&kafka("").replace("JSON", "AVRO")]), "the format `AVRO` is not supported");
    refused_stream(&chain(&[&kafka("").replace("JSON", "RAW")]), "`schema` is only for `format: JSON`");
    refused_stream(&chain(&[&kafka("").replace("topic: t", "topic: ^t.*")]), "not a topic's name");
    let write = |more| format!("{{type: WriteToKafka, config: {{bootstrap_servers: b, topic: t, {more}}}}}");
    refused(&chain(&[ROWS, &write("format: RAW")]), &["line 5", "rows of one field, which holds bytes"]);
    refused(&chain(&[ROWS, &write("format: JSON, delivery: once")]), &["delivery `once`"]);
    for (config, exactly_once) in [("format: JSON", true), ("format: JSON, delivery: at_least_once", false)] {
        let graph = graph(&chain(&[ROWS, &write(config)]));
        assert!(matches!(&graph.steps[1].transform, Transform::WriteToKafka(it) if it.exactly_once == exactly_once));
    }
}
