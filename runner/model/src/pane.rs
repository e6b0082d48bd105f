//! Which firing of its window a pane is.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PaneInfo {
    pub is_first: bool,
    pub is_last: bool,
    pub timing: Timing,
    pub index: i64,
    /// The index among the panes that are not early; -1 in those that are.
    pub on_time_index: i64,
}

/// The numbers are those of Beam's encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Timing {
    Early = 0,
    OnTime = 1,
    Late = 2,
    Unknown = 3,
}

impl PaneInfo {
    /// The pane of an element that has not been through a grouping.
    pub const NO_FIRING: Self =
        Self { is_first: true, is_last: true, timing: Timing::Unknown, index: 0, on_time_index: 0 };
}
