use weirline_model::coder::WindowCoder;
use weirline_model::{
    Grouping, IntervalWindow, Merging, Resident, Times, Timestamp, Trigger, Window, WindowingStrategy,
};

use crate::driver::{reloaded, strategy};

const START: Times = Times { watermark: Timestamp::MIN, processing: Timestamp(0) };
const END: Times = Times { watermark: Timestamp::MAX, ..START };

fn merging(merging: Merging) -> WindowingStrategy {
    WindowingStrategy { merging, ..strategy(Trigger::Default) }
}

fn interval(start: i64, end: i64) -> Window {
    Window::Interval(IntervalWindow { start, end })
}

/// Keys, windows and values, each sorted.
fn finish(mut grouping: Grouping) -> Vec<(Vec<u8>, Window, Vec<u8>)> {
    let mut panes = Vec::new();
    grouping.fire(END, |pane| {
        let mut values = pane.values.to_vec();
        values.sort_unstable();
        panes.push((pane.key.to_vec(), pane.window.clone(), values));
        true
    });
    assert!(!grouping.is_due(END));
    panes.sort();
    panes
}

#[test]
fn firing_stops_when_asked_and_holds_the_watermark_for_the_rest() {
    let mut grouping = Grouping::new(merging(Merging::None), WindowCoder::Global);
    for value in 0..6 {
        assert!(grouping.add(&[value % 3; 40], Window::Global, Timestamp(0), &[value], START));
    }
    grouping.fire(END, |pane| {
        assert_eq!(pane.values, [0, 3]);
        false
    });
    assert_eq!(grouping.hold(), Timestamp::END_OF_GLOBAL_WINDOW);
    assert!(!grouping.add(b"late", Window::Global, Timestamp(0), &[9], END));
    assert_eq!(finish(grouping), [1, 2].map(|key| (vec![key; 40], Window::Global, vec![key, key + 3])));
}

#[test]
fn sessions_of_shuffled_input_are_those_of_sorted_input() {
    // 7919 is prime, so the steps visit each of the 30,000 numbers once. Each hundred of them is a session.
    let mut grouping = Grouping::new(merging(Merging::Intersecting), WindowCoder::Interval);
    for number in (0..30_000).map(|step| step * 7919 % 30_000) {
        let time = number * 9 + number / 100;
        for key in [b"a", b"b"] {
            grouping.add(key, interval(time, time + 10), Timestamp(time), &[(number % 100) as u8], START);
        }
    }
    let sessions = |key: &'static [u8]| {
        (0..300).map(move |index| (key.to_vec(), interval(index * 901, (index + 1) * 901), (0..100).collect()))
    };
    assert!(finish(grouping).into_iter().eq(sessions(b"a").chain(sessions(b"b"))));
}

#[test]
fn custom_windows_merge_as_the_sdk_says_even_after_a_restart() {
    let window = |name: u8| Window::Custom { max_timestamp: Timestamp(name.into()), encoded: [name].into() };
    let strategy = merging(Merging::Custom);
    let mut grouping = Grouping::new(strategy.clone(), WindowCoder::Custom);
    grouping.add(b"a", window(1), Timestamp(0), &[1], START);
    grouping.add(b"b", window(1), Timestamp(0), &[1], START);
    assert_eq!(grouping.take_unmerged().len(), 2);
    grouping.fire(START, |pane| panic!("{pane:?}"));
    for name in [2, 3] {
        grouping.add(b"a", window(name), Timestamp(0), &[name], START);
    }
    let restarted = reloaded(&grouping, &strategy, WindowCoder::Custom);
    for mut grouping in [grouping, restarted] {
        assert_eq!(grouping.take_unmerged(), [(b"a".to_vec(), [1, 2, 3].map(window).to_vec())]);
        grouping.merge(b"a", &[1, 3].map(window), window(7), START);
        assert_eq!(grouping.take_unmerged(), []);
        let expected = [(b"a", 2, vec![2]), (b"a", 7, vec![1, 3]), (b"b", 1, vec![1])];
        assert_eq!(finish(grouping), expected.map(|(key, name, values)| (key.to_vec(), window(name), values)));
    }
}

#[test]
fn the_stored_format_is_stable_and_a_cut_state_loads_nothing() {
    let strategy = strategy(Trigger::ElementCount(2));
    let mut grouping = Grouping::new(strategy.clone(), WindowCoder::Interval);
    grouping.add(b"k", interval(0, 10), Timestamp(1), b"v", START);
    grouping.fire(START, |pane| panic!("{pane:?}"));
    let time = |millis| [0x80, 0, 0, 0, 0, 0, 0, millis];
    let never = [0x80, 0x20, 0xc4, 0x9b, 0xa5, 0xe3, 0x53, 0xf7];
    let window = [&time(10)[..], &[10]].concat();
    let elements = [&[0][..], &never, &time(9), &[1, 0, 0, 1]].concat();
    let history = [&[0, 0, 1][..], &never, &never, &[0, 0]].concat();
    let stored = [window, elements, history, vec![0, 1, 0, 1, b'v']].concat();
    let mut saved = Vec::new();
    grouping.save(&mut |key, state, _| saved.push((key.to_vec(), state.to_vec())));
    assert_eq!(saved, [(b"k".to_vec(), stored.clone())]);

    let mut restored = Grouping::new(strategy, WindowCoder::Interval);
    (1..stored.len()).for_each(|cut| assert!(restored.load(b"k", &[&stored, &stored[..cut]].concat()).is_err()));
    assert_eq!(finish(restored), []);
}
