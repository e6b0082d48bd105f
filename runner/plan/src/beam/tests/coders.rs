use weirline_model::Timestamp;
use weirline_model::coder::Coder::{self, Iterable, Kv, LengthPrefixed, VarInt};
use weirline_model::coder::WindowCoder;
use weirline_proto::pipeline::test_stream_payload::event::{self, Event};

use super::*;
use crate::{StageKind, TestEvent, TimeDomain};

fn pair(key: Coder, value: Coder) -> Coder {
    Kv(Box::new(key), Box::new(value))
}

#[test]
fn what_the_runner_cannot_read_is_length_prefixed_on_the_wire_alone() {
    for (given, wire) in [
        ("kv(row,iterable(nullable(varint)))", "kv(length_prefix(row),iterable(nullable(varint)))"),
        ("sharded_key(tuple(bool,pickle))", "sharded_key(length_prefix(tuple(bool,pickle)))"),
        ("length_prefix(kv(row,row))", "length_prefix(kv(row,row))"),
        ("windowed_value(bytes,global_window)", "length_prefix(windowed_value(bytes,global_window))"),
    ] {
        let (made, spread) = (format!("made:{given}"), format!("spread:{given}"));
        let mut p = Builder::new();
        p.map("Make", "start:bytes", &made);
        p.runner("Spread", transform::RESHUFFLE, &[&made], &spread);
        p.map("Use", &spread, "u:bytes");
        let graph = p.graph();
        let (maker, user) = (stage(&graph, "Make"), stage(&graph, "Use"));
        assert_eq!(port_coder(maker, &maker.sinks[0]), format!("windowed_value({wire},global_window)"));
        assert_eq!(port_coder(user, &user.source), port_coder(maker, &maker.sinks[0]));
        assert_eq!(input_coders(user, "Use", "0")[0], given);
    }
}

#[test]
fn a_groups_coder_follows_its_inputs_whatever_the_sdk_said() {
    let mut p = Builder::new();
    p.map("Pairs", "start:bytes", "p:kv(deterministic,varint)");
    p.runner("Group", transform::GROUP_BY_KEY, &["p:kv(deterministic,varint)"], "g:kv(pickle,pickle)");
    p.map("Use", "g:kv(pickle,pickle)", "u:bytes");
    let graph = p.graph();
    assert_eq!(encoding(&graph, "Group").element, pair(LengthPrefixed, Iterable(Box::new(VarInt))));
    let user = stage(&graph, "Use");
    let expected = "windowed_value(kv(length_prefix(deterministic),iterable(varint)),global_window)";
    assert_eq!(port_coder(user, &user.source), expected);

    p.runner("Bad", transform::GROUP_BY_KEY, &["u:bytes"], "b:pickle");
    assert!(p.refusal().starts_with("step Bad: the input of a GroupByKey must be key-value pairs"));
}

#[test]
fn a_flatten_has_the_sdk_transcode_only_the_inputs_that_differ() {
    let mut p = Builder::new();
    p.par_do("Make", ParDoPayload::default(), &["start:bytes"], &["same:pickle", "other:row"]);
    p.runner("All", transform::FLATTEN, &["same:pickle", "other:row", "same:pickle"], "all:pickle");
    p.runner("None", transform::FLATTEN, &[], "none:pickle");
    let graph = p.graph();
    assert_eq!(outline(&graph)[1..], ["All/Transcode+Make(Impulse)", "All(Make,Make,Make)", "None()"]);
    assert_eq!(step(&graph, "All").inputs.iter().map(|port| port.output).collect_vec(), [0, 1, 0]);
    let maker = stage(&graph, "Make");
    for sink in &maker.sinks {
        assert_eq!(port_coder(maker, sink), "windowed_value(length_prefix(pickle),global_window)");
    }
}

#[test]
fn a_reshuffle_gives_the_pairs_that_a_later_step_needs() {
    let mut p = Builder::new();
    p.map("Make", "start:bytes", "m:pickle");
    p.runner("Spread", transform::RESHUFFLE, &["m:pickle"], "s:kv(string,varint)");
    let graph = p.graph();
    assert_eq!(outline(&graph)[1..], ["Make+Spread/Transcode(Impulse)", "Spread(Make)"]);
    assert_eq!(encoding(&graph, "Make").element, pair(LengthPrefixed, VarInt));
}

#[test]
fn state_timers_and_side_inputs_are_encoded_as_the_wire_is() {
    let mut p = Builder::new();
    p.strategy("odd", "example:windows", "odd");
    let pairs = "p:kv(key,row):odd";
    p.map("Pairs", "start:bytes", pairs);
    let timer = p.coder("timer(pickle,odd)");
    let family = |id: &str, domain: time_domain::Enum| {
        (id.to_owned(), TimerFamilySpec { time_domain: domain.into(), timer_family_coder_id: timer.clone() })
    };
    use time_domain::Enum::{EventTime, ProcessingTime};
    let given = ParDoPayload {
        do_fn: spec("example:fn", ()),
        timer_family_specs: [family("a", EventTime), family("b", ProcessingTime), family("c", EventTime)].into(),
        on_window_expiration_timer_family_spec: "c".to_owned(),
        ..side_input(urns::side_input::MULTIMAP)
    };
    p.par_do("Keep", given.clone(), &[pairs, pairs], &[]);
    let graph = p.graph();
    assert_eq!(encoding(&graph, "Pairs").window, WindowCoder::Custom);

    let keep = stage(&graph, "Keep");
    let [element, window] = ["kv(length_prefix(key),length_prefix(row))", "custom_window(length_prefix(odd))"];
    assert_eq!(port_coder(keep, &keep.source), format!("windowed_value({element},{window})"));
    assert_eq!(input_coders(keep, "Keep", "0"), [element, window]);
    assert_eq!(input_coders(keep, "Keep", "1"), [element, window]);
    let rewritten: ParDoPayload = payload(keep, "Keep");
    assert_eq!(rewritten.do_fn, given.do_fn);
    let timer = coder_text(keep, &rewritten.timer_family_specs["b"].timer_family_coder_id);
    assert_eq!(timer, format!("timer(length_prefix(key),{window})"));
    let StageKind::Stateful { timer_families, .. } = &keep.kind else { panic!("{:?}", keep.kind) };
    let domains = timer_families.iter().map(|family| family.domain).collect_vec();
    assert_eq!(domains, [TimeDomain::Event, TimeDomain::Processing, TimeDomain::WindowExpiration]);

    p.strategy("odd", urns::window_fn::JAVA, "odd");
    assert!(p.refusal().starts_with("step Keep: a custom Java window type is not supported"));
}

#[test]
fn a_test_stream_is_a_step_for_each_output_and_is_transcoded_to_its_collections_coder() {
    let element = test_stream_payload::TimestampedElement { encoded_element: b"xyz".to_vec(), timestamp: 5 };
    let events = [
        Event::ElementEvent(event::AddElements { elements: vec![element], tag: "0".to_owned() }),
        Event::ProcessingTimeEvent(event::AdvanceProcessingTime { advance_duration: 7 }),
        Event::WatermarkEvent(event::AdvanceWatermark { new_watermark: i64::MAX, tag: "1".to_owned() }),
    ];
    let events = events.map(|event| test_stream_payload::Event { event: Some(event) }).into();
    let mut p = Builder::new();
    let payload = TestStreamPayload { coder_id: p.coder("pickle"), events, endpoint: None };
    p.add("Events", spec(transform::TEST_STREAM, payload), &[], &["a:pickle", "b:kv(string,varint)"]);
    let graph = p.graph();
    assert_eq!(outline(&graph)[1..], ["Events/0()", "Events/1()", "Events/1/Transcode(Events/1)"]);
    let transcoder = stage(&graph, "Events/1/Transcode");
    assert_eq!(port_coder(transcoder, &transcoder.source), "windowed_value(length_prefix(pickle),global_window)");

    let events = |name| match &step(&graph, name).transform {
        Transform::Portable(Portable::TestStream(events)) => &events[..],
        other => panic!("{other:?}"),
    };
    use TestEvent::*;
    let [Elements(elements), ProcessingTime(7), Elsewhere] = events("Events/0") else { panic!("wrong events") };
    assert_eq!(elements, &[(Timestamp(5), b"\x03xyz".to_vec())]);
    assert!(matches!(events("Events/1"), [Elsewhere, ProcessingTime(7), Watermark(Timestamp::MAX)]));
}
