use serde::Deserialize;
use serde_json::{Map, Value, json};
use weirline_model::{OutputTime, Timing, Trigger, Window, WindowFn, WindowingStrategy};

use crate::driver::{Driver, Emitted, FIXED, SESSIONS, strategy};

#[derive(Deserialize)]
struct Spec {
    name: String,
    window_fn: Option<String>,
    trigger_fn: Option<String>,
    timestamp_combiner: Option<String>,
    accumulation_mode: Option<String>,
    #[serde(default)]
    allowed_lateness: i64,
    /// Set in the transcripts that are wrong on purpose.
    error: Option<String>,
    transcript: Vec<Map<String, Value>>,
}

fn trigger(python: &str) -> Trigger {
    let count = |argument: &str| {
        let (count, _) = python.split_once(&format!("{argument}AfterCount("))?.1.split_once(')')?;
        Some(Box::new(Trigger::ElementCount(count.parse().unwrap())))
    };
    match python.split('(').next().unwrap() {
        "Default" => Trigger::Default,
        "AfterCount" => *count("").unwrap(),
        "AfterWatermark" => Trigger::AfterEndOfWindow { early: count("early="), late: count("late=") },
        other => panic!("unknown trigger {other}"),
    }
}

fn driver(spec: &Spec) -> Option<Driver> {
    let output_time = match spec.timestamp_combiner.as_deref() {
        None | Some("OUTPUT_AT_EOW") => OutputTime::EndOfWindow,
        Some("OUTPUT_AT_EARLIEST") => OutputTime::EarliestInPane,
        Some("OUTPUT_AT_LATEST") => OutputTime::LatestInPane,
        // A portable pipeline cannot express it.
        Some("OUTPUT_AT_EARLIEST_TRANSFORMED") => return None,
        Some(other) => panic!("unknown output time {other}"),
    };
    let window_fn = match spec.window_fn.as_deref() {
        None => WindowFn::Global,
        Some("FixedWindows(10)" | "CustomTimestampingFixedWindowsWindowFn(10)") => FIXED,
        Some("Sessions(10)") => SESSIONS,
        Some(other) => panic!("unknown windows {other}"),
    };
    let strategy = WindowingStrategy {
        accumulates: spec.accumulation_mode.as_deref() != Some("discarding"),
        allowed_lateness: spec.allowed_lateness,
        output_time,
        ..strategy(trigger(spec.trigger_fn.as_deref().unwrap_or("Default")))
    };
    Some(Driver::new(window_fn, strategy))
}

fn matches(Emitted { window, timestamp, info, values }: &Emitted, expected: &Value) -> bool {
    let Window::Interval(window) = window else { return false };
    let found = json!({
        "window": [window.start, window.end - 1], "values": values, "timestamp": timestamp,
        "index": info.index, "nonspeculative_index": info.on_time_index, "final": info.is_last,
        "early": info.timing == Timing::Early, "late": info.timing == Timing::Late,
    });
    expected.as_object().unwrap().iter().all(|(field, value)| found[field] == *value)
}

fn expect(driver: &mut Driver, expected: &[Value]) -> Result<(), String> {
    let found = std::mem::take(&mut driver.emitted);
    let agrees = found.len() == expected.len()
        && expected.iter().all(|expected| found.iter().any(|pane| matches(pane, expected)));
    if agrees { Ok(()) } else { Err(format!("expected {expected:?}, found {found:?}")) }
}

fn play(spec: &Spec, mut driver: Driver) -> Result<(), String> {
    for (action, argument) in spec.transcript.iter().flatten() {
        expect(&mut driver, if action == "expect" { argument.as_array().unwrap() } else { &[] })?;
        match action.as_str() {
            "input" => drop(driver.input(&Vec::deserialize(argument).unwrap())),
            "watermark" => drop(driver.watermark(argument.as_i64().unwrap())),
            "expect" | "state" => {}
            other => panic!("unknown action {other}"),
        }
    }
    expect(&mut driver, &[])?;
    driver.finish();
    Ok(())
}

#[test]
fn beams_trigger_transcripts_pass_unless_they_are_wrong_on_purpose() {
    let Some(specs) = crate::beam_documents::<Spec>("testing/data/trigger_transcripts.yaml") else { return };
    let played: Vec<_> = specs.iter().filter_map(|spec| Some((spec, play(spec, driver(spec)?)))).collect();
    assert!(played.len() >= 17);
    for (spec, result) in played {
        assert_eq!(result.is_err(), spec.error.is_some(), "{}: {result:?}", spec.name);
    }
}
