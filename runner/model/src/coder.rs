//! Beam's standard coders, as far as a runner needs them: where each value ends.

/// Every value is in Beam's nested context. What the runner does not know is length-prefixed, and stays bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Coder {
    /// `bytes`, `string_utf8` and `length_prefix`, which all start with their length.
    LengthPrefixed,
    Bool,
    VarInt,
    Double,
    Kv(Box<Coder>, Box<Coder>),
    Iterable(Box<Coder>),
    Nullable(Box<Coder>),
    ShardedKey(Box<Coder>),
    Window(WindowCoder),
    WindowedValue(Box<Coder>, WindowCoder),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowCoder {
    Global,
    Interval,
    /// `custom_window` around `length_prefix`: the window's last instant, then bytes that only the SDK can read.
    Custom,
}
