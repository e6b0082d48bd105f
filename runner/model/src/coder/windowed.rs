//! The encodings that a runner both reads and writes: windows, panes, the headers of windowed values, and timers.

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::{
    Coder, CoderError, WindowCoder, for_each_item, read_array, read_bool, read_bytes, read_timestamp, read_varint,
    write_bytes, write_timestamp, write_varint,
};
use crate::{IntervalWindow, PaneInfo, Timestamp, Timing, Window};

impl WindowCoder {
    #[inline]
    pub fn decode(self, input: &mut &[u8]) -> Result<Window, CoderError> {
        Ok(match self {
            Self::Global => Window::Global,
            Self::Interval => {
                let end = read_timestamp(input)?.0;
                let start = end.checked_sub(read_varint(input)?.cast_signed()).ok_or(CoderError::Invalid("window"))?;
                Window::Interval(IntervalWindow { start, end })
            }
            Self::Custom => {
                Window::Custom { max_timestamp: read_timestamp(input)?, encoded: read_bytes(input)?.into() }
            }
        })
    }

    pub(super) fn skip(self, input: &mut &[u8]) -> Result<(), CoderError> {
        match self {
            Self::Global | Self::Interval => self.decode(input).map(drop),
            Self::Custom => read_timestamp(input).and_then(|_| read_bytes(input)).map(drop),
        }
    }

    #[inline]
    fn decode_all(self, input: &mut &[u8]) -> Result<SmallVec<[Window; 1]>, CoderError> {
        let mut windows = SmallVec::new();
        for_each_item(input, |input| self.decode(input).map(|window| windows.push(window)))?;
        Ok(windows)
    }
}

impl Window {
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Global => {}
            Self::Interval(window) => {
                write_timestamp(Timestamp(window.end), out);
                write_varint(window.end.wrapping_sub(window.start).cast_unsigned(), out);
            }
            Self::Custom { max_timestamp, encoded } => {
                write_timestamp(*max_timestamp, out);
                write_bytes(encoded, out);
            }
        }
    }
}

#[inline]
fn encode_all(windows: &[Window], out: &mut Vec<u8>) {
    out.extend_from_slice(&(windows.len() as u32).to_be_bytes());
    windows.iter().for_each(|window| window.encode(out));
}

/// One byte holds, from its lowest bit: `is_first`, `is_last`, two bits of timing, and how many indices follow.
impl PaneInfo {
    #[inline]
    pub fn decode(input: &mut &[u8]) -> Result<Self, CoderError> {
        let [byte] = read_array(input)?;
        let timing = [Timing::Early, Timing::OnTime, Timing::Late, Timing::Unknown][usize::from(byte >> 2 & 3)];
        let implied = |index| (index, if timing == Timing::Early { -1 } else { index });
        let mut read_index = || read_varint(input).map(u64::cast_signed);
        let (index, on_time_index) = match byte >> 4 {
            0 => implied(0),
            1 => implied(read_index()?),
            2 => (read_index()?, read_index()?),
            _ => return Err(CoderError::Invalid("pane")),
        };
        Ok(Self { is_first: byte & 1 != 0, is_last: byte & 2 != 0, timing, index, on_time_index })
    }

    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        let indices = if (self.index, self.on_time_index) == (0, 0) || self.timing == Timing::Unknown {
            0
        } else if self.index == self.on_time_index || self.timing == Timing::Early {
            1
        } else {
            2
        };
        out.push(u8::from(self.is_first) | u8::from(self.is_last) << 1 | (self.timing as u8) << 2 | indices << 4);
        for index in &[self.index, self.on_time_index][..indices.into()] {
            write_varint(index.cast_unsigned(), out);
        }
    }
}

/// What precedes the element in a windowed value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub timestamp: Timestamp,
    pub windows: SmallVec<[Window; 1]>,
    pub pane: PaneInfo,
}

impl Header {
    #[inline]
    pub fn single(timestamp: Timestamp, window: Window, pane: PaneInfo) -> Self {
        Self { timestamp, windows: smallvec![window], pane }
    }

    #[inline]
    pub fn decode(window: WindowCoder, input: &mut &[u8]) -> Result<Self, CoderError> {
        Ok(Self {
            timestamp: read_timestamp(input)?,
            windows: window.decode_all(input)?,
            pane: PaneInfo::decode(input)?,
        })
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        write_timestamp(self.timestamp, out);
        encode_all(&self.windows, out);
        self.pane.encode(out);
    }

    pub(super) fn skip(window: WindowCoder, input: &mut &[u8]) -> Result<(), CoderError> {
        read_timestamp(input)?;
        for_each_item(input, |input| window.skip(input))?;
        PaneInfo::decode(input).map(drop)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timer {
    /// Still encoded.
    pub key: Vec<u8>,
    pub tag: String,
    pub windows: SmallVec<[Window; 1]>,
    /// `None` clears the timer.
    pub setting: Option<TimerSetting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimerSetting {
    pub fire_at: Timestamp,
    pub hold: Timestamp,
    pub pane: PaneInfo,
}

impl Timer {
    pub fn decode(key: &Coder, window: WindowCoder, input: &mut &[u8]) -> Result<Self, CoderError> {
        let key = key.take(input)?.to_vec();
        let tag = str::from_utf8(read_bytes(input)?).map_err(|_| CoderError::Invalid("timer tag"))?.to_owned();
        let windows = window.decode_all(input)?;
        let setting = if read_bool(input)? {
            None
        } else {
            let (fire_at, hold) = (read_timestamp(input)?, read_timestamp(input)?);
            Some(TimerSetting { fire_at, hold, pane: PaneInfo::decode(input)? })
        };
        Ok(Self { key, tag, windows, setting })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.key);
        write_bytes(self.tag.as_bytes(), out);
        encode_all(&self.windows, out);
        out.push(self.setting.is_none().into());
        if let Some(setting) = self.setting {
            write_timestamp(setting.fire_at, out);
            write_timestamp(setting.hold, out);
            setting.pane.encode(out);
        }
    }
}
