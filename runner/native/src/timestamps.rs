//! Turns the value of an `AssignTimestamps` expression into event time. Parts of a millisecond round down.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Float64Type, Int64Type, TimeUnit};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use weirline_expr::{Evaluated, RowError};
use weirline_model::{StageError, Timestamp};

pub(crate) fn to_millis(values: &dyn Array) -> Result<Evaluated, StageError> {
    let scale = |factor: i64| move |value: i64| value.checked_mul(factor);
    Ok(match values.data_type() {
        DataType::Int64 => convert(values.as_primitive::<Int64Type>(), scale(1000)),
        DataType::Utf8 => convert(values.as_string::<i32>(), parse),
        DataType::Date32 => convert(values.as_primitive::<Date32Type>(), |days| scale(86_400_000)(days.into())),
        DataType::Timestamp(unit, _) => {
            convert(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>(), |value| match unit {
                TimeUnit::Second => scale(1000)(value),
                TimeUnit::Millisecond => Some(value),
                TimeUnit::Microsecond => Some(value.div_euclid(1000)),
                TimeUnit::Nanosecond => Some(value.div_euclid(1_000_000)),
            })
        }
        _ => convert(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>(), from_seconds),
    })
}

/// Of a window that has this `end`.
pub(crate) fn last_instant(end: i64) -> Timestamp {
    Timestamp(end.saturating_sub(1)).expiry(0)
}

/// A float that stands for a whole millisecond may lie just below it, so it is first rounded to microseconds.
fn from_seconds(seconds: f64) -> Option<i64> {
    let whole = seconds as i64;
    let micros = ((seconds - whole as f64) * 1e6).round() as i64;
    whole.checked_mul(1000).filter(|_| seconds.is_finite())?.checked_add(micros.div_euclid(1000))
}

/// Text without an offset is in UTC.
fn parse(text: &str) -> Option<i64> {
    let local = |format| NaiveDateTime::parse_from_str(text, format);
    let time = DateTime::parse_from_rfc3339(text)
        .or_else(|_| DateTime::parse_from_str(text, "%+"))
        .map(|time| time.naive_utc())
        .or_else(|_| local("%Y-%m-%dT%H:%M:%S%.f"))
        .or_else(|_| local("%Y-%m-%d %H:%M:%S%.f"))
        .or_else(|_| NaiveDate::parse_from_str(text, "%Y-%m-%d").map(|date| date.and_time(NaiveTime::MIN)));
    Some(time.ok()?.and_utc().timestamp_millis())
}

fn convert<T: std::fmt::Debug + Copy>(
    values: impl IntoIterator<Item = Option<T>>,
    to_millis: impl Fn(T) -> Option<i64>,
) -> Evaluated {
    let valid = Timestamp::MIN.0..=Timestamp::END_OF_GLOBAL_WINDOW.0;
    let mut errors = Vec::new();
    let millis = values.into_iter().enumerate().map(|(row, value)| {
        value.and_then(&to_millis).filter(|millis| valid.contains(millis)).unwrap_or_else(|| {
            let (msg, reason) = match value {
                None => ("TypeError('Cannot interpret None as Timestamp.')".into(), "the timestamp is null"),
                Some(value) => (
                    format!("ValueError('Cannot interpret {value:?} as Timestamp.')"),
                    "the timestamp is neither seconds since 1970 within Beam's range, nor RFC 3339 text",
                ),
            };
            errors.push(RowError { row, msg, reason: reason.into() });
            0
        })
    });
    Evaluated { values: Arc::new(Int64Array::from(millis.collect::<Vec<_>>())), errors }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, StringArray};

    use super::*;

    fn millis(values: &dyn Array) -> Vec<Option<i64>> {
        let Evaluated { values, errors } = to_millis(values).unwrap();
        let failed = |row| errors.iter().any(|error| error.row == row);
        values
            .as_primitive::<Int64Type>()
            .iter()
            .enumerate()
            .map(|(row, value)| value.filter(|_| !failed(row)))
            .collect()
    }

    #[test]
    fn milliseconds_divided_by_a_thousand_come_back_exactly() {
        for start in [0, -5000, 1_767_225_600_000, 2_200_000_000_000, 4_400_000_000_000] {
            let seconds: Float64Array = (start..start + 5000).map(|millis| millis as f64 / 1000.0).collect();
            assert_eq!(millis(&seconds), (start..start + 5000).map(Some).collect::<Vec<_>>());
        }
    }

    #[test]
    fn text_is_read_with_its_offset_or_else_as_utc() {
        let texts = ["1970-01-01T01:00:01.5+01:00", "1970-01-01 00:00:02", "1970-01-02", "02/01/1970"];
        assert_eq!(millis(&StringArray::from(texts.to_vec())), [Some(1500), Some(2000), Some(86_400_000), None]);
    }

    #[test]
    fn nulls_and_times_out_of_range_fail_their_rows() {
        assert_eq!(millis(&Float64Array::from(vec![None, Some(f64::NAN), Some(1e300), Some(-1e300)])), [None; 4]);
        assert_eq!(millis(&Int64Array::from(vec![i64::MAX, 2])), [None, Some(2000)]);
    }
}
