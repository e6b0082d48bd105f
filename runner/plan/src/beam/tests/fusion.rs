use super::*;
use crate::{Port, StageKind};

#[test]
fn chains_and_siblings_fuse_and_only_what_another_step_reads_has_a_sink() {
    let mut p = Builder::new();
    p.par_do("A", ParDoPayload::default(), &["start:bytes"], &["a:varint", "unread:varint"]);
    p.map("B", "a:varint", "b:kv(string,varint)");
    p.map("Sibling", "start:bytes", "s:varint");
    p.runner("Group", transform::GROUP_BY_KEY, &["b:kv(string,varint)"], "g:pickle");
    p.map("C", "g:pickle", "c:varint");
    let graph = p.graph();
    assert_eq!(outline(&graph), ["Impulse()", "A+B+Sibling(Impulse)", "Group(A)", "C(Group)"]);
    let first = stage(&graph, "A");
    assert_eq!(first.sinks.len(), 1);
    assert_eq!(first.descriptor.transforms[&first.sinks[0]].inputs["in"], "b:kv(string,varint)");
    assert!(stage(&graph, "C").sinks.is_empty() && step(&graph, "C").outputs.is_empty());
    assert_ne!(first.descriptor.id, stage(&graph, "C").descriptor.id);
}

#[test]
fn state_and_a_side_input_from_the_same_stage_start_a_stage_that_no_sibling_joins() {
    let mut p = Builder::new();
    p.par_do("A", ParDoPayload::default(), &["start:bytes"], &["a:kv(string,varint)", "side:varint"]);
    p.par_do("Join", side_input(urns::side_input::ITERABLE), &["a:kv(string,varint)", "side:varint"], &["j:varint"]);
    p.par_do("Keep", stateful(), &["a:kv(string,varint)"], &["k:varint"]);
    p.map("Plain", "a:kv(string,varint)", "p:varint");
    p.map("Later", "k:varint", "l:varint");
    let graph = p.graph();
    assert_eq!(outline(&graph), ["Impulse()", "A+Plain(Impulse)", "Join(A,A)", "Keep+Later(A)"]);
    assert_eq!(step(&graph, "Join").inputs, [Port { step: 1, output: 0 }, Port { step: 1, output: 1 }]);
    let [side] = &stage(&graph, "Join").side_inputs[..] else { panic!("one side input") };
    assert_eq!((&*side.transform, &*side.id), ("Join", "1"));
    assert!(matches!(&stage(&graph, "Keep").kind, StageKind::Stateful { transform, .. } if transform == "Keep"));
}

/// `A` and `B` are read apart, and each is then joined with the other as a side input.
fn crossed_joins() -> Builder {
    let mut p = Builder::new();
    p.map("A", "start:bytes", "a:varint");
    p.runner("Other", transform::IMPULSE, &[], "other:bytes");
    p.map("B", "other:bytes", "b:pickle");
    p.par_do("JoinA", side_input(urns::side_input::ITERABLE), &["a:varint", "b:pickle"], &["ab:varint"]);
    p.par_do("JoinB", side_input(urns::side_input::ITERABLE), &["b:pickle", "a:varint"], &["ba:varint"]);
    p
}

#[test]
fn in_batch_a_transform_with_a_side_input_is_fused_unless_its_stage_would_wait_for_itself() {
    let graph = crossed_joins().graph();
    assert_eq!(outline(&graph), ["Other()", "B(Other)", "Impulse()", "A+JoinA(Impulse,B)", "JoinB(B,A)"]);
    let fused = stage(&graph, "A");
    let [side] = &fused.side_inputs[..] else { panic!("one side input") };
    assert_eq!((&*side.transform, &*side.id), ("JoinA", "1"));
    assert_eq!(input_coders(fused, "JoinA", "1")[0], "length_prefix(pickle)");
}

#[test]
fn with_anything_unbounded_a_side_input_holds_back_only_its_own_transform() {
    let mut p = crossed_joins();
    p.components.pcollections.get_mut("b:pickle").unwrap().set_is_bounded(is_bounded::Enum::Unbounded);
    assert_eq!(outline(&p.graph()), ["Impulse()", "A(Impulse)", "Other()", "B(Other)", "JoinA(A,B)", "JoinB(B,A)"]);
}

#[test]
fn another_environment_breaks_fusion_and_a_transform_with_none_takes_its_neighbours() {
    let mut p = Builder::new();
    p.environment("z", "java");
    p.add("First", spec(transform::WINDOW_INTO, ()), &["start:bytes"], &["f:bytes"]).environment_id.clear();
    p.map("Java", "f:bytes", "j:varint").environment_id = "z".to_owned();
    p.add("Window", spec(transform::WINDOW_INTO, ()), &["j:varint"], &["w:varint"]).environment_id.clear();
    p.map("Python", "w:varint", "p:varint");
    let graph = p.graph();
    assert_eq!(outline(&graph), ["Impulse()", "First+Java+Window(Impulse)", "Python(First)"]);
    assert_eq!(stage(&graph, "First").environment.id, "z");
}

#[test]
fn a_descriptor_holds_only_what_its_stage_uses() {
    let mut p = Builder::new();
    let big = ParDoPayload { do_fn: spec("create", vec![7u8; 1 << 20]), ..Default::default() };
    p.par_do("Create", big, &["start:bytes"], &["c:row"]);
    p.map("Key", "c:row", "k:kv(string,varint)");
    p.par_do("Keep", stateful(), &["k:kv(string,varint)"], &["out:varint"]);
    let graph = p.graph();
    assert!(stage(&graph, "Create").descriptor.encoded_len() > 1 << 20);
    let keep = stage(&graph, "Keep");
    assert!(keep.descriptor.encoded_len() < 2000);
    assert!(!keep.descriptor.coders.contains_key("row"));
    assert_eq!(coder_text(keep, "double"), "double", "the coder of its state");
}

#[test]
fn steps_of_one_name_get_distinct_ones() {
    let mut p = Builder::new();
    p.map("Same", "start:bytes", "a:varint");
    p.runner("Same", transform::RESHUFFLE, &["a:varint"], "b:varint");
    p.map("Same", "b:varint", "c:varint");
    let graph = p.graph();
    assert_eq!(outline(&graph), ["Impulse()", "Same(Impulse)", "Same #2(Same)", "Same #3(Same #2)"]);
    assert_eq!(stage(&graph, "Same #3").step_names["Same #3"], "Same");
}

#[test]
fn thousands_of_transforms_listed_backwards_are_put_in_order() {
    let mut p = Builder::new();
    p.map("M0", "start:bytes", "0:varint");
    for n in 1..2000 {
        let (input, output) = (format!("{}:varint", n - 1), format!("{n}:varint"));
        p.runner(&format!("M{n}"), transform::RESHUFFLE, &[&input], &output);
    }
    p.roots.reverse();
    let graph = p.graph();
    assert_eq!(graph.steps.len(), 2001);
    assert!(graph.steps.iter().enumerate().skip(1).all(|(index, step)| step.inputs[0].step == index - 1));
}
