//! The timers of a stateful DoFn, in memory. Each holds the watermark until it has fired.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use weirline_model::coder::TimerSetting;
use weirline_model::{Times, Timestamp, Window};
use weirline_plan::TimeDomain;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TimerId {
    /// First, so that of timers with one time, a window's expiration comes after the user's own.
    pub is_expiration: bool,
    pub key: Vec<u8>,
    pub window: Window,
    /// An index into the stage's timer families.
    pub family: usize,
    pub tag: String,
}

pub(crate) struct Timers {
    domains: Vec<TimeDomain>,
    settings: HashMap<TimerId, TimerSetting>,
    event: BTreeSet<(Timestamp, TimerId)>,
    processing: BTreeSet<(Timestamp, TimerId)>,
    holds: BTreeMap<Timestamp, usize>,
    by_window: BTreeMap<Window, usize>,
}

impl Timers {
    pub fn new(domains: Vec<TimeDomain>) -> Self {
        let (settings, event, processing, holds, by_window) = Default::default();
        Self { domains, settings, event, processing, holds, by_window }
    }

    pub fn set(&mut self, id: TimerId, setting: Option<TimerSetting>) {
        let queue = match self.domains[id.family] {
            TimeDomain::Processing => &mut self.processing,
            TimeDomain::Event | TimeDomain::WindowExpiration => &mut self.event,
        };
        if let Some(old) = self.settings.remove(&id) {
            queue.remove(&(old.fire_at, id.clone()));
            release(&mut self.holds, &old.hold);
            release(&mut self.by_window, &id.window);
        }
        if let Some(setting) = setting {
            queue.insert((setting.fire_at, id.clone()));
            *self.holds.entry(setting.hold).or_default() += 1;
            *self.by_window.entry(id.window.clone()).or_default() += 1;
            self.settings.insert(id, setting);
        }
    }

    /// While any timer is set it is within the global window, or the stages downstream would take their input for ended.
    pub fn hold(&self) -> Timestamp {
        self.holds.first_key_value().map_or(Timestamp::MAX, |(hold, _)| Timestamp::END_OF_GLOBAL_WINDOW.min(*hold))
    }

    pub fn has_any_in(&self, window: &Window) -> bool {
        self.by_window.contains_key(window)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&TimerId, &TimerSetting)> {
        self.settings.iter()
    }

    /// The earliest timer that is due of each key and window. It may set or clear their others, which so must wait.
    ///
    /// At the end of the input every timer is due: a batch job does not wait for the clock.
    pub fn due(&self, now: Times, limit: usize) -> Vec<(TimerId, TimerSetting)> {
        let is_end = now.watermark == Timestamp::MAX;
        let on_the_clock = self.processing.iter().take_while(|(at, _)| *at <= now.processing);
        let event = self.event.iter().take_while(|(at, _)| *at < now.watermark || is_end);
        let (expirations, event): (Vec<_>, Vec<_>) = event.take(limit).partition(|(_, id)| id.is_expiration);
        let cut_short = self.processing.iter().take_while(|_| is_end);

        let mut keys = HashSet::new();
        let candidates = on_the_clock.take(limit).chain(event).chain(cut_short.take(limit)).chain(expirations);
        candidates
            .filter(|(_, id)| keys.insert((&id.key, &id.window)))
            .map(|(_, id)| (id.clone(), self.settings[id]))
            .collect()
    }
}

fn release<K: Ord>(counts: &mut BTreeMap<K, usize>, key: &K) {
    if let Some(count) = counts.get_mut(key) {
        *count -= 1;
        if *count == 0 {
            counts.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use weirline_model::PaneInfo;

    use super::*;

    fn set(timers: &mut Timers, key: u8, tag: &str, at: Option<i64>) {
        let id = TimerId { is_expiration: false, key: vec![key], window: Window::Global, family: 0, tag: tag.into() };
        timers.set(
            id,
            at.map(|at| TimerSetting { fire_at: Timestamp(at), hold: Timestamp(at), pane: PaneInfo::NO_FIRING }),
        );
    }

    fn due(timers: &Timers, watermark: i64) -> Vec<String> {
        let now = Times { watermark: Timestamp(watermark), processing: Timestamp(0) };
        timers.due(now, 100).into_iter().map(|(id, _)| id.tag).collect()
    }

    #[test]
    fn only_the_earliest_timer_of_a_key_is_due_and_only_once_the_watermark_is_past_it() {
        let mut timers = Timers::new(vec![TimeDomain::Event]);
        set(&mut timers, 1, "later", Some(7));
        set(&mut timers, 1, "first", Some(5));
        set(&mut timers, 2, "other", Some(9));
        assert_eq!(due(&timers, 9), ["first"]);
        assert_eq!(due(&timers, 10), ["first", "other"]);
    }

    #[test]
    fn setting_a_timer_again_or_clearing_it_lets_go_of_its_hold() {
        let mut timers = Timers::new(vec![TimeDomain::Event]);
        set(&mut timers, 1, "t", Some(5));
        set(&mut timers, 1, "t", Some(8));
        assert_eq!((timers.hold(), due(&timers, 7)), (Timestamp(8), vec![]));
        set(&mut timers, 1, "t", None);
        assert!(timers.hold() == Timestamp::MAX && !timers.has_any_in(&Window::Global));
    }
}
