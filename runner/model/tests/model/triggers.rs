use weirline_model::Trigger::{self, *};
use weirline_model::{OutputTime, Timestamp, TimestampTransform, WindowFn, WindowingStrategy};

use crate::driver::{Driver, FIXED, SESSIONS, strategy};

fn fixed(trigger: Trigger) -> Driver {
    Driver::new(FIXED, strategy(trigger))
}

fn after(delay: i64) -> Trigger {
    AfterProcessingTime(vec![TimestampTransform::Delay(delay)])
}

fn repeat(trigger: Trigger) -> Trigger {
    Repeat(trigger.into())
}

fn at_end(early: Option<Trigger>, late: Option<Trigger>) -> Trigger {
    AfterEndOfWindow { early: early.map(Box::new), late: late.map(Box::new) }
}

#[test]
fn the_default_trigger_fires_at_the_end_and_for_late_elements_until_the_window_expires() {
    let mut run = fixed(Default);
    assert_eq!(run.input(&[1, 2]) + &run.watermark(9), "");
    assert_eq!(run.hold(), Timestamp(9));
    assert_eq!(run.watermark(10), "OnTime 0 [1, 2]");
    assert_eq!(run.hold(), Timestamp::MAX);
    assert_eq!(run.watermark(109) + &run.input(&[3, 13]), "Late 1 [3]; Late 0 [13]");
    assert_eq!(run.watermark(110) + &run.input(&[4]) + &run.finish(), "");
}

#[test]
fn never_gives_one_pane_at_expiry() {
    let mut run = Driver::new(WindowFn::Global, strategy(Never));
    assert_eq!(run.input(&[1, 2]) + &run.watermark(1000) + &run.input(&[3]), "");
    assert_eq!(run.finish(), "OnTime 0 last [1, 2, 3]");
    assert_eq!(run.emitted[0].timestamp, Timestamp::END_OF_GLOBAL_WINDOW.0);
}

#[test]
fn always_fires_for_all_input_and_gives_no_empty_pane() {
    let mut run = fixed(Always);
    assert_eq!(run.input(&[1, 2]), "Early 0 [1, 2]");
    assert_eq!(run.input(&[3]), "Early 1 [3]");
    assert_eq!(run.watermark(10) + &run.finish(), "");
}

#[test]
fn a_finished_trigger_drops_later_elements_and_an_unmet_one_emits_at_expiry() {
    let mut run = fixed(ElementCount(2));
    assert_eq!(run.input(&[1, 2, 11]), "Early 0 last [1, 2]");
    assert_eq!(run.input(&[3, 4]) + &run.watermark(50), "");
    assert_eq!(run.hold(), Timestamp(19));
    assert_eq!(run.finish(), "OnTime 0 last [11]");
}

#[test]
fn a_delay_counts_from_the_first_element_of_each_pane() {
    let mut run = fixed(repeat(after(5)));
    assert_eq!(run.input(&[1]) + &run.clock(4) + &run.input(&[2]), "");
    assert_eq!(run.clock(5), "Early 0 [1, 2]");
    assert_eq!(run.clock(20) + &run.input(&[3]) + &run.clock(24), "");
    assert_eq!(run.clock(25), "Early 1 [3]");
    assert_eq!(run.finish(), "");
}

#[test]
fn alignment_rounds_processing_time_up() {
    let transforms = vec![TimestampTransform::Delay(1), TimestampTransform::AlignTo { period: 10, offset: 3 }];
    let mut run = fixed(repeat(AfterProcessingTime(transforms)));
    assert_eq!(run.clock(3) + &run.input(&[1]) + &run.clock(12), "");
    assert_eq!(run.clock(13), "Early 0 [1]");
    assert_eq!(run.clock(22) + &run.input(&[2]), "");
    assert_eq!(run.clock(23), "Early 1 [2]");
}

#[test]
fn synchronized_processing_time_passes_on_what_upstream_fired() {
    assert_eq!(fixed(repeat(AfterSynchronizedProcessingTime)).input(&[1, 2]), "Early 0 [1, 2]");
}

#[test]
fn after_all_waits_for_the_last_part_and_after_any_for_the_first() {
    let parts = vec![ElementCount(2), after(5)];
    let mut all = fixed(AfterAll(parts.clone()));
    assert_eq!(all.input(&[1]) + &all.clock(5), "");
    assert_eq!(all.input(&[2]), "Early 0 last [1, 2]");
    let mut any = fixed(repeat(AfterAny(parts)));
    assert_eq!(any.input(&[1]) + &any.clock(5), "Early 0 [1]");
    assert_eq!(any.input(&[2]), "");
    assert_eq!(any.input(&[3]), "Early 1 [2, 3]");
}

#[test]
fn after_each_runs_its_parts_in_turn() {
    let mut run = fixed(AfterEach(vec![ElementCount(1), ElementCount(2)]));
    assert_eq!(run.input(&[1]), "Early 0 [1]");
    assert_eq!(run.input(&[2]), "");
    assert_eq!(run.input(&[3]), "Early 1 last [2, 3]");
}

#[test]
fn or_finally_counts_across_panes() {
    let mut run = fixed(OrFinally { main: repeat(ElementCount(2)).into(), finally: ElementCount(3).into() });
    assert_eq!(run.input(&[1, 2]), "Early 0 [1, 2]");
    assert_eq!(run.input(&[3]), "Early 1 last [3]");
}

#[test]
fn empty_panes_are_emitted_and_held_for_only_on_request() {
    let trigger = at_end(Some(ElementCount(1)), Some(ElementCount(1)));
    let mut run = Driver::new(FIXED, WindowingStrategy { always_fires_on_close: true, ..strategy(trigger.clone()) });
    assert_eq!(run.input(&[1]), "Early 0 [1]");
    assert_eq!(run.hold(), Timestamp(9));
    assert_eq!(run.watermark(10), "OnTime 1 []");
    assert_eq!(run.hold(), Timestamp(109));
    assert_eq!(run.watermark(110), "Late 2 last []");

    let mut run = Driver::new(FIXED, WindowingStrategy { always_fires_on_time: false, ..strategy(trigger) });
    assert_eq!(run.input(&[1]), "Early 0 [1]");
    assert_eq!(run.watermark(10), "");
    assert_eq!(run.input(&[2]), "Late 1 [2]");
    assert_eq!(run.emitted[1].info.on_time_index, 0);
    assert_eq!(run.finish(), "");
}

#[test]
fn merging_adds_counts_and_keeps_the_earliest_deadline() {
    let mut run = Driver::new(SESSIONS, strategy(repeat(ElementCount(3))));
    assert_eq!(run.input(&[0]) + &run.input(&[18]), "");
    assert_eq!(run.input(&[9]), "Early 0 [0, 9, 18]");
    let mut run = Driver::new(SESSIONS, strategy(after(5)));
    assert_eq!(run.input(&[0]) + &run.clock(2) + &run.input(&[18]) + &run.clock(4) + &run.input(&[9]), "");
    assert_eq!(run.clock(5), "Early 0 last [0, 9, 18]");
}

#[test]
fn a_session_that_grows_past_the_watermark_waits_for_its_new_end() {
    let mut run = Driver::new(SESSIONS, strategy(at_end(None, Some(ElementCount(1)))));
    assert_eq!(run.input(&[0]) + &run.watermark(12), "OnTime 0 [0]");
    assert_eq!(run.input(&[5]), "");
    assert_eq!(run.hold(), Timestamp(14));
    assert_eq!(run.watermark(15), "OnTime 0 [5]");
}

#[test]
fn a_closed_session_drops_only_what_falls_in_exactly_its_window() {
    let mut run = Driver::new(SESSIONS, strategy(ElementCount(1)));
    assert_eq!(run.input(&[1, 8]), "Early 0 last [1, 8]");
    assert_eq!(run.input(&[1, 2, 8]), "");
    assert_eq!(run.input(&[1, 9]), "Early 0 last [1, 9]");
    assert_eq!(run.finish(), "");
}

/// The driver checks the holds, and that saving and loading changes nothing.
#[test]
fn a_trigger_that_never_finishes_emits_each_element_once_in_any_order_of_events() {
    let triggers = [
        Default,
        Always,
        Never,
        at_end(Some(after(3)), Some(ElementCount(2))),
        repeat(AfterAll(vec![ElementCount(2), after(2)])),
        repeat(AfterEach(vec![ElementCount(2), after(4), at_end(None, None)])),
        repeat(OrFinally { main: repeat(after(2)).into(), finally: ElementCount(4).into() }),
    ];
    let output_times = [OutputTime::EndOfWindow, OutputTime::EarliestInPane, OutputTime::LatestInPane];
    for seed in 0..420 {
        let mut draws = (0u64..).map(|draw| xxhash_rust::xxh3::xxh3_64_with_seed(&draw.to_be_bytes(), seed as u64));
        let mut below = |bound: u64| (draws.next().unwrap() % bound).cast_signed();
        let strategy = WindowingStrategy {
            output_time: output_times[seed % 3],
            always_fires_on_close: seed % 5 == 0,
            ..strategy(triggers[seed % 7].clone())
        };
        let mut run = Driver::new([FIXED, SESSIONS][seed % 2], strategy);
        let (mut watermark, mut clock, mut sent) = (0, 0, Vec::new());
        for _ in 0..30 {
            let values: Vec<_> = (0..below(3)).map(|_| watermark - 80 + below(120)).collect();
            run.input(&values);
            sent.extend(values);
            (watermark, clock) = (watermark + below(25), clock + below(3));
            run.watermark(watermark);
            run.clock(clock);
        }
        run.finish();
        let mut emitted: Vec<_> = run.emitted.into_iter().flat_map(|pane| pane.values).collect();
        emitted.sort_unstable();
        sent.sort_unstable();
        assert_eq!(emitted, sent, "seed {seed}");
    }
}
