//! A record's headers as one string of bytes, in which a sink can keep them. This is a stored format: each key and
//! each value follows its length as a big-endian `i32`, which is -1 for a null value.

use rdkafka::message::{Header, OwnedHeaders};

pub fn pack_header(key: &str, value: Option<&[u8]>, packed: &mut Vec<u8>) {
    for part in [Some(key.as_bytes()), value] {
        packed.extend(part.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
        packed.extend(part.unwrap_or_default());
    }
}

pub(super) fn unpack(mut packed: &[u8]) -> OwnedHeaders {
    let mut next = || {
        let length = i32::from_be_bytes(packed.split_off(..4)?.try_into().ok()?);
        Some(usize::try_from(length).ok().and_then(|length| packed.split_off(..length)))
    };
    let mut headers = OwnedHeaders::new();
    while let Some((key, value)) = next().flatten().zip(next()) {
        headers = headers.insert(Header { key: &String::from_utf8_lossy(key), value });
    }
    headers
}
