use prost_types::Duration;
use weirline_model::{self as model, Merging, WindowFn};
use weirline_proto::pipeline::trigger::Trigger as Kind;

use super::*;

/// Groups pairs that are in interval windows.
fn grouping(change: impl FnOnce(&mut WindowingStrategy)) -> Builder {
    let mut p = Builder::new();
    change(p.strategy("w", "example:windows", "interval_window"));
    p.map("Pairs", "start:bytes", "p:kv(string,varint):w");
    p.runner("Group", transform::GROUP_BY_KEY, &["p:kv(string,varint):w"], "g:pickle:w");
    p
}

fn window_merger(graph: &Graph) -> Option<&SdkStage> {
    let Transform::Portable(Portable::GroupByKey { merge_windows }) = &step(graph, "Group").transform else { panic!() };
    merge_windows.as_deref()
}

#[test]
fn a_strategy_is_translated_field_by_field() {
    let boxed = |kind| Some(Box::new(Trigger { trigger: Some(kind) }));
    let delay = timestamp_transform::TimestampTransform::Delay(timestamp_transform::Delay { delay_millis: 9 });
    let timestamp_transforms = vec![TimestampTransform { timestamp_transform: Some(delay) }];
    let end = trigger::AfterEndOfWindow {
        early_firings: boxed(Kind::AfterProcessingTime(trigger::AfterProcessingTime { timestamp_transforms })),
        late_firings: boxed(Kind::ElementCount(trigger::ElementCount { element_count: 3 })),
    };
    let p = grouping(|strategy| {
        strategy.trigger = Some(Trigger { trigger: Some(Kind::AfterEndOfWindow(Box::new(end))) });
        strategy.allowed_lateness = 60_000;
        strategy.set_accumulation_mode(accumulation_mode::Enum::Accumulating);
        strategy.set_output_time(output_time::Enum::LatestInPane);
        strategy.set_closing_behavior(closing_behavior::Enum::EmitIfNonempty);
    });
    let expected = model::WindowingStrategy {
        merging: Merging::None,
        trigger: model::Trigger::AfterEndOfWindow {
            early: Some(Box::new(model::Trigger::AfterProcessingTime(vec![model::TimestampTransform::Delay(9)]))),
            late: Some(Box::new(model::Trigger::ElementCount(3))),
        },
        accumulates: true,
        allowed_lateness: 60_000,
        output_time: model::OutputTime::LatestInPane,
        always_fires_on_time: true,
        always_fires_on_close: false,
    };
    assert_eq!(encoding(&p.graph(), "Pairs").strategy, expected);
    let retracting = grouping(|strategy| strategy.set_accumulation_mode(accumulation_mode::Enum::Retracting));
    assert!(retracting.refusal().contains("retracting panes are not supported"));
}

#[test]
fn a_standard_window_function_is_known_only_in_whole_milliseconds() {
    let sliding = |nanos| {
        let payload = SlidingWindowsPayload {
            size: Some(Duration { seconds: 5, nanos }),
            period: Some(Duration { seconds: 2, nanos: 0 }),
            offset: Some(prost_types::Timestamp { seconds: 1, nanos: 0 }),
        };
        let graph = grouping(|strategy| strategy.window_fn = spec(urns::window_fn::SLIDING, payload)).graph();
        step(&graph, "Pairs").outputs[0].window_fn
    };
    assert_eq!(sliding(250_000_000), WindowFn::Sliding { size: 5250, period: 2000, offset: 1000 });
    assert_eq!(sliding(500_000), WindowFn::Global);
}

#[test]
fn sessions_merge_in_the_runner_and_only_once() {
    for (status, merging) in
        [(merge_status::Enum::NeedsMerge, Merging::Intersecting), (merge_status::Enum::AlreadyMerged, Merging::None)]
    {
        let p = grouping(|strategy| {
            strategy.window_fn = spec(urns::window_fn::SESSIONS, ());
            strategy.set_merge_status(status);
        });
        let graph = p.graph();
        assert_eq!(encoding(&graph, "Pairs").strategy.merging, merging);
        assert!(window_merger(&graph).is_none());
    }
}

#[test]
fn other_windows_merge_in_the_sdk() {
    let graph = grouping(|strategy| strategy.set_merge_status(merge_status::Enum::NeedsMerge)).graph();
    let merger = window_merger(&graph).unwrap();
    assert_eq!(payload::<FunctionSpec>(merger, "Group/MergeWindows").urn, "example:windows");
    let windows = "iterable(interval_window)";
    assert_eq!(port_coder(merger, &merger.source), format!("windowed_value(kv(bytes,{windows}),global_window)"));
    let result = format!("kv(bytes,kv({windows},iterable(kv(interval_window,{windows}))))");
    assert_eq!(port_coder(merger, &merger.sinks[0]), format!("windowed_value({result},global_window)"));
}

#[test]
fn an_empty_closing_pane_is_emitted_for_java_but_not_for_python() {
    for (base, expected) in [("apache/beam_java17_sdk:2.77.0", true), ("apache/beam_python3.11_sdk:2.79.0", false)] {
        let mut p = grouping(|_| {});
        p.environment("sdk", "image").capabilities.push(format!("beam:version:sdk_base:{base}"));
        assert_eq!(encoding(&p.graph(), "Pairs").strategy.always_fires_on_close, expected);
    }
}
