use super::*;
use crate::StageKind;

const PAIRS: &str = "pairs:kv(string,varint)";

/// Has `Pairs`, and a `Sum` of them whose children group and then combine.
fn summing(change: impl FnOnce(&mut WindowingStrategy)) -> Builder {
    let mut p = Builder::new();
    change(p.strategy("global", urns::window_fn::GLOBAL, "global_window"));
    p.map("Pairs", "start:bytes", PAIRS);
    let payload = CombinePayload { combine_fn: None, accumulator_coder_id: p.coder("pickle") };
    p.add("Sum", spec(transform::COMBINE_PER_KEY, payload), &[PAIRS], &["sums:kv(string,varint)"]);
    p.runner("Sum/GroupByKey", transform::GROUP_BY_KEY, &[PAIRS], "g:pickle");
    p.map("Sum/Combine", "g:pickle", "sums:kv(string,varint)");
    p
}

fn triggered_by(kind: trigger::Trigger, mode: accumulation_mode::Enum) -> Builder {
    summing(|strategy| {
        strategy.trigger = Some(Trigger { trigger: Some(kind) });
        strategy.set_accumulation_mode(mode);
    })
}

#[test]
fn a_combine_is_lifted_and_its_parts_keep_the_users_name() {
    let graph = summing(|_| {}).graph();
    let expected = ["Pairs+Sum/Precombine(Impulse)", "Sum/Group(Pairs)", "Sum/ExtractOutputs+Sum/Merge(Sum/Group)"];
    assert_eq!(outline(&graph)[1..], expected);
    let merge = stage(&graph, "Sum/Merge");
    assert!(merge.step_names.keys().eq(merge.descriptor.transforms.keys()));
    assert!(merge.step_names.values().all(|name| name == "Sum"));
    let accumulators = "windowed_value(kv(string,iterable(length_prefix(pickle))),global_window)";
    assert_eq!(port_coder(merge, &merge.source), accumulators);
}

#[test]
fn a_combine_is_not_lifted_where_that_would_show() {
    use accumulation_mode::Enum::{Accumulating, Discarding};
    let count = |element_count| trigger::Trigger::ElementCount(trigger::ElementCount { element_count });
    for p in [
        summing(|strategy| strategy.set_merge_status(merge_status::Enum::NeedsMerge)),
        summing(|strategy| strategy.set_output_time(output_time::Enum::EarliestInPane)),
        summing(|strategy| strategy.allowed_lateness = 1),
        triggered_by(count(2), Accumulating),
        triggered_by(count(1), Discarding),
    ] {
        assert_eq!(outline(&p.graph())[2], "Sum/GroupByKey(Pairs)");
    }
    assert_eq!(outline(&triggered_by(count(1), Accumulating).graph())[2], "Sum/Group(Pairs)");
}

#[test]
fn a_combine_that_the_sdk_lifted_is_left_as_it_is() {
    let mut p = Builder::new();
    p.map("Pairs", "start:bytes", PAIRS);
    let payload = CombinePayload { combine_fn: None, accumulator_coder_id: "double".to_owned() };
    p.add("Sum", spec(transform::COMBINE_PER_KEY, payload.clone()), &[PAIRS], &["g:pickle"]);
    p.add("Sum/Early", spec(transform::PRECOMBINE, payload), &[PAIRS], &["e:kv(string,double)"]);
    p.runner("Sum/Shuffle", transform::GROUP_BY_KEY, &["e:kv(string,double)"], "g:pickle");
    let graph = p.graph();
    assert_eq!(outline(&graph)[1..], ["Pairs+Sum/Early(Impulse)", "Sum/Shuffle(Pairs)"]);
    assert_eq!(stage(&graph, "Pairs").step_names["Sum/Early"], "Sum");
}

#[test]
fn a_splittable_par_do_is_processed_after_a_reshuffle_of_sized_restrictions() {
    let mut p = Builder::new();
    p.map("Files", "start:bytes", "f:pickle");
    p.par_do("Read", splittable(), &["f:pickle"], &["lines:string"]);
    p.map("Parse", "lines:string", "p:varint");
    let graph = p.graph();
    let split = "Files+Read/PairWithRestriction+Read/SplitAndSizeRestrictions(Impulse)";
    assert_eq!(outline(&graph)[1..], [split, "Read/Reshuffle(Files)", "Parse+Read(Read/Reshuffle)"]);
    let read = stage(&graph, "Read");
    assert!(matches!(read.kind, StageKind::Splittable));
    assert_eq!(read.descriptor.transforms["Read"].spec.as_ref().unwrap().urn, transform::PROCESS_RESTRICTIONS);
    let sized = "kv(kv(length_prefix(pickle),length_prefix(range)),double)";
    assert_eq!(input_coders(read, "Read", "0")[0], sized);
    assert_eq!(port_coder(read, &read.source), format!("windowed_value({sized},global_window)"));
    assert_eq!(stage(&graph, "Files").step_names["Read/PairWithRestriction"], "Read");
}

#[test]
fn every_part_of_a_splittable_par_do_has_its_side_input_apart_from_its_main_one() {
    let mut p = Builder::new();
    let payload = ParDoPayload { side_inputs: side_input(urns::side_input::ITERABLE).side_inputs, ..splittable() };
    p.par_do("Read", payload, &["start:bytes", "start:bytes"], &["lines:string"]);
    let graph = p.graph();
    let pair = "Read/PairWithRestriction";
    for (first, name) in [(pair, pair), (pair, "Read/SplitAndSizeRestrictions"), ("Read", "Read")] {
        let nth = stage(&graph, first).side_inputs.iter().position(|side| side.transform == name).unwrap();
        assert_eq!(step(&graph, first).inputs[1 + nth].step, 0);
        assert!(stage(&graph, first).descriptor.transforms[name].inputs.values().all_unique());
    }
}

#[test]
fn stable_input_is_reshuffled_first() {
    let mut p = Builder::new();
    p.map("Random", "start:bytes", "r:varint");
    p.par_do("Send", ParDoPayload { requires_stable_input: true, ..Default::default() }, &["r:varint"], &[]);
    assert_eq!(outline(&p.graph())[1..], ["Random(Impulse)", "Send/Reshuffle(Random)", "Send(Send/Reshuffle)"]);
}

#[test]
fn a_reshuffle_replaces_its_children_and_idle_composites_vanish() {
    let mut p = Builder::new();
    p.add("Identity", spec("example:identity", ()), &["start:bytes"], &["start:bytes"]);
    p.add("Nothing", spec(transform::PYTHON_PICKLED, ()), &["start:bytes"], &[]);
    p.add("Spread", spec(transform::REDISTRIBUTE_ARBITRARILY, ()), &["start:bytes"], &["s:bytes"]);
    p.map("Spread/AddKeys", "start:bytes", "s:bytes");
    let graph = p.graph();
    assert_eq!(outline(&graph), ["Impulse()", "Spread(Impulse)"]);
    assert!(matches!(graph.steps[1].transform, Transform::Portable(Portable::Reshuffle)));
}

#[test]
fn a_leaf_that_nothing_can_run_is_refused_by_name() {
    for (urn, inputs, outputs) in [
        (transform::PUBSUB_READ, &[][..], &["m:bytes"][..]),
        (transform::PUBSUB_WRITE, &["start:bytes"], &[]),
        (transform::READ, &[], &["m:bytes"]),
        ("example:sink", &["start:bytes"], &[]),
    ] {
        let mut p = Builder::new();
        p.add("Outer", None, inputs, outputs);
        p.add("Outer/Leaf", spec(urn, ()), inputs, outputs);
        let refusal = p.refusal();
        assert!(refusal.starts_with("step Outer/Leaf: ") && refusal.contains(urn), "{refusal}");
    }
}

#[test]
fn a_leaf_that_its_environment_lists_runs_there() {
    let mut p = Builder::new();
    p.environment("sdk", "python").capabilities.push("example:sink".to_owned());
    p.add("Leaf", spec("example:sink", ()), &["start:bytes"], &[]);
    assert_eq!(stage(&p.graph(), "Leaf").environment.id, "sdk");
}

#[test]
fn what_a_par_do_cannot_have_is_refused_by_name() {
    let sorted = ParDoPayload { requires_time_sorted_input: true, ..Default::default() };
    for (payload, inputs, cause) in [
        (sorted, &[PAIRS][..], "time-sorted input"),
        (stateful(), &["m:kv(string,varint):sessions"], "merging windows"),
        (stateful(), &["start:bytes"], "must be key-value pairs"),
        (side_input("example:view"), &[PAIRS, PAIRS], "`example:view`"),
        (side_input(urns::side_input::MULTIMAP), &[PAIRS, "start:bytes"], "must be key-value pairs"),
    ] {
        let mut p = Builder::new();
        p.strategy("sessions", urns::window_fn::SESSIONS, "interval_window")
            .set_merge_status(merge_status::Enum::NeedsMerge);
        p.par_do("Pairs", ParDoPayload::default(), &["start:bytes"], &[PAIRS, "m:kv(string,varint):sessions"]);
        p.par_do("Fn", payload, inputs, &[]);
        let refusal = p.refusal();
        assert!(refusal.starts_with("step Fn: ") && refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn an_unknown_requirement_is_refused_by_name() {
    let requirements = vec![urns::requirement::STATEFUL.to_owned(), "example:teleport".to_owned()];
    let error = from_beam(&Pipeline { requirements, ..Builder::new().pipeline() }).unwrap_err();
    assert!(error.message.contains("requires `example:teleport`"), "{error}");
}

#[test]
fn a_malformed_pipeline_is_an_error() {
    let mut p = Builder::new();
    p.map("A", "b:bytes", "a:bytes");
    assert!(p.refusal().contains("nothing makes the collection `b:bytes`"));
    p.map("B", "a:bytes", "b:bytes");
    assert!(p.refusal().contains("form a cycle"));

    let mut p = Builder::new();
    p.map("A", "start:bytes", "a:iterable(bytes)");
    p.runner("Spread", transform::RESHUFFLE, &["a:iterable(bytes)"], "s:iterable(bytes)");
    p.components.coders.get_mut("iterable(bytes)").unwrap().component_coder_ids[0] = "iterable(bytes)".to_owned();
    assert!(p.refusal().contains("nested more than 100 deep"));
}

#[test]
fn what_follows_from_an_unbounded_collection_is_unbounded_unless_that_is_a_side_input() {
    let mut p = Builder::new();
    p.par_do("Poll", splittable(), &["start:bytes"], &["main:bytes", "tagged:bytes"]);
    p.components.pcollections.get_mut("main:bytes").unwrap().set_is_bounded(is_bounded::Enum::Unbounded);
    p.par_do("Look", side_input(urns::side_input::ITERABLE), &["start:bytes", "tagged:bytes"], &["l:varint"]);
    p.runner("All", transform::FLATTEN, &["l:varint", "tagged:bytes"], "all:bytes");
    let graph = p.graph();
    let bounded = ["Poll/Reshuffle", "Poll", "Look", "All"].map(|name| encoding(&graph, name).bounded);
    assert_eq!(bounded, [true, false, true, false]);
}
