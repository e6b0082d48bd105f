//! The metrics that SDKs report, aggregated over bundles. Every payload kept here can be read, and is in Beam's encoding.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde::{Deserialize, Serialize};
use weirline_model::coder::{Coder, CoderError, read_bytes, read_varint, take_items, write_bytes, write_varint};
use weirline_proto::pipeline::{BoundedTrie, BoundedTrieNode, HistogramValue, MonitoringInfo};

/// A set of strings takes no more once it has this many bytes, as in Beam's SDKs.
const STRING_SET_BYTES: usize = 1_000_000;
/// The bound of a trie that states none, as in Beam's SDKs.
const TRIE_BOUND: i32 = 100;
/// Longer paths are cut, so that a trie stays within the nesting that protobuf readers allow.
const TRIE_DEPTH: usize = 45;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Vec<Stored>", try_from = "Vec<Stored>")]
pub struct Metrics(BTreeMap<Name, Vec<u8>>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Name {
    urn: String,
    labels: BTreeMap<String, String>,
    r#type: String,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    name: Name,
    /// In Base64.
    payload: String,
}

impl Metrics {
    /// Takes the final metrics of one successful bundle.
    pub fn add(&mut self, infos: Vec<MonitoringInfo>) {
        for MonitoringInfo { urn, labels, r#type, payload, .. } in infos {
            self.add_payload(Name { urn, labels, r#type }, &payload);
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(name, payload)| self.add_payload(name, &payload));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_infos(self) -> Vec<MonitoringInfo> {
        let info =
            |(Name { urn, labels, r#type }, payload)| MonitoringInfo { urn, labels, r#type, payload, start_time: None };
        self.0.into_iter().map(info).collect()
    }

    fn add_payload(&mut self, name: Name, payload: &[u8]) {
        let combine = match name.r#type.strip_prefix("beam:metrics:").unwrap_or_default() {
            "sum_int64:v1" => combine::<Sum<i64>>,
            "sum_double:v1" => combine::<Sum<f64>>,
            "distribution_int64:v1" => combine::<Distribution<i64>>,
            "distribution_double:v1" => combine::<Distribution<f64>>,
            "latest_int64:v1" => combine::<Latest<i64>>,
            "latest_double:v1" => combine::<Latest<f64>>,
            "set_string:v1" => combine::<BTreeSet<Vec<u8>>>,
            "bounded_trie:v1" => combine::<BoundedTrie>,
            "histogram_int64:v1" => combine::<HistogramValue>,
            // It says how far a running bundle has come, and means nothing afterwards.
            "progress:v1" => return,
            _ => return tracing::debug!(urn = name.urn, r#type = name.r#type, "skipped a metric of an unknown type"),
        };
        match combine(self.0.get(&name).map(Vec::as_slice), payload) {
            Ok(payload) => drop(self.0.insert(name, payload)),
            Err(error) => tracing::debug!(urn = name.urn, %error, "skipped a metric that cannot be read"),
        }
    }
}

impl From<Metrics> for Vec<Stored> {
    fn from(metrics: Metrics) -> Self {
        metrics.0.into_iter().map(|(name, payload)| Stored { name, payload: BASE64_STANDARD.encode(payload) }).collect()
    }
}

impl TryFrom<Vec<Stored>> for Metrics {
    type Error = base64::DecodeError;

    fn try_from(stored: Vec<Stored>) -> Result<Self, Self::Error> {
        let mut metrics = Self::default();
        for Stored { name, payload } in stored {
            metrics.add_payload(name, &BASE64_STANDARD.decode(payload)?);
        }
        Ok(metrics)
    }
}

trait Payload: Sized {
    fn read(input: &mut &[u8]) -> Result<Self, CoderError>;
    fn write(self, out: &mut Vec<u8>);
}

trait Aggregate: Payload {
    fn and(self, newer: Self) -> Result<Self, CoderError>;
}

fn combine<T: Aggregate>(older: Option<&[u8]>, mut newer: &[u8]) -> Result<Vec<u8>, CoderError> {
    let newer = T::read(&mut newer)?;
    let mut out = Vec::new();
    match older {
        Some(mut older) => T::read(&mut older)?.and(newer)?.write(&mut out),
        None => newer.write(&mut out),
    }
    Ok(out)
}

trait Number: Payload + Copy + PartialOrd {
    fn plus(self, other: Self) -> Self;
}

impl Payload for i64 {
    fn read(input: &mut &[u8]) -> Result<Self, CoderError> {
        read_varint(input).map(u64::cast_signed)
    }

    fn write(self, out: &mut Vec<u8>) {
        write_varint(self.cast_unsigned(), out);
    }
}

impl Number for i64 {
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }
}

impl Payload for f64 {
    fn read(input: &mut &[u8]) -> Result<Self, CoderError> {
        Coder::Double.take(input)?.try_into().map(Self::from_be_bytes).map_err(|_| CoderError::Truncated)
    }

    fn write(self, out: &mut Vec<u8>) {
        out.extend(self.to_be_bytes());
    }
}

impl Number for f64 {
    fn plus(self, other: Self) -> Self {
        self + other
    }
}

struct Sum<N>(N);

impl<N: Number> Payload for Sum<N> {
    fn read(input: &mut &[u8]) -> Result<Self, CoderError> {
        N::read(input).map(Self)
    }

    fn write(self, out: &mut Vec<u8>) {
        self.0.write(out);
    }
}

impl<N: Number> Aggregate for Sum<N> {
    fn and(self, newer: Self) -> Result<Self, CoderError> {
        Ok(Self(self.0.plus(newer.0)))
    }
}

struct Distribution<N> {
    count: i64,
    sum: N,
    min: N,
    max: N,
}

impl<N: Number> Payload for Distribution<N> {
    fn read(input: &mut &[u8]) -> Result<Self, CoderError> {
        Ok(Self { count: i64::read(input)?, sum: N::read(input)?, min: N::read(input)?, max: N::read(input)? })
    }

    fn write(self, out: &mut Vec<u8>) {
        self.count.write(out);
        [self.sum, self.min, self.max].into_iter().for_each(|number| number.write(out));
    }
}

impl<N: Number> Aggregate for Distribution<N> {
    fn and(self, newer: Self) -> Result<Self, CoderError> {
        // SDKs differ in the extremes that they give an empty distribution.
        Ok(match (self.count, newer.count) {
            (_, 0) => self,
            (0, _) => newer,
            _ => Self {
                count: self.count.plus(newer.count),
                sum: self.sum.plus(newer.sum),
                min: if newer.min < self.min { newer.min } else { self.min },
                max: if newer.max > self.max { newer.max } else { self.max },
            },
        })
    }
}

struct Latest<N> {
    millis: i64,
    value: N,
}

impl<N: Number> Payload for Latest<N> {
    fn read(input: &mut &[u8]) -> Result<Self, CoderError> {
        Ok(Self { millis: i64::read(input)?, value: N::read(input)? })
    }

    fn write(self, out: &mut Vec<u8>) {
        self.millis.write(out);
        self.value.write(out);
    }
}

impl<N: Number> Aggregate for Latest<N> {
    fn and(self, newer: Self) -> Result<Self, CoderError> {
        Ok(if newer.millis >= self.millis { newer } else { self })
    }
}

impl Payload for BTreeSet<Vec<u8>> {
    fn read(input: &mut &[u8]) -> Result<Self, CoderError> {
        let items = take_items(&Coder::LengthPrefixed, input)?;
        items.into_iter().map(|mut item| read_bytes(&mut item).map(<[u8]>::to_vec)).collect()
    }

    fn write(self, out: &mut Vec<u8>) {
        out.extend((self.len() as u32).to_be_bytes());
        self.iter().for_each(|string| write_bytes(string, out));
    }
}

impl Aggregate for BTreeSet<Vec<u8>> {
    fn and(mut self, newer: Self) -> Result<Self, CoderError> {
        let mut bytes: usize = self.iter().map(Vec::len).sum();
        for string in newer {
            let length = string.len();
            if bytes <= STRING_SET_BYTES && self.insert(string) {
                bytes += length;
            }
        }
        Ok(self)
    }
}

impl Payload for BoundedTrie {
    fn read(input: &mut &[u8]) -> Result<Self, CoderError> {
        Self::decode(input).map_err(|_| CoderError::Invalid("bounded trie"))
    }

    fn write(self, out: &mut Vec<u8>) {
        out.extend(self.encode_to_vec());
    }
}

impl Aggregate for BoundedTrie {
    fn and(self, newer: Self) -> Result<Self, CoderError> {
        let bound = [self.bound, newer.bound].into_iter().filter(|&bound| bound > 0).min().unwrap_or(TRIE_BOUND);
        let mut root = [self, newer].into_iter().filter_map(root_of).reduce(union);
        while let Some(root) = root.as_mut().filter(|root| leaves(root) > bound) {
            trim(root);
        }
        Ok(Self { bound, root, singleton: Vec::new() })
    }
}

fn root_of(BoundedTrie { root, singleton, .. }: BoundedTrie) -> Option<BoundedTrieNode> {
    if singleton.is_empty() {
        return root;
    }
    let leaf = BoundedTrieNode { truncated: singleton.len() > TRIE_DEPTH, children: BTreeMap::new() };
    let parent = |child, name| BoundedTrieNode { truncated: false, children: [(name, child)].into() };
    Some(singleton.into_iter().take(TRIE_DEPTH).rfold(leaf, parent))
}

fn union(mut a: BoundedTrieNode, b: BoundedTrieNode) -> BoundedTrieNode {
    if a.truncated || b.truncated {
        return BoundedTrieNode { truncated: true, children: BTreeMap::new() };
    }
    for (name, child) in b.children {
        let known = a.children.remove(&name).unwrap_or_default();
        a.children.insert(name, union(known, child));
    }
    a
}

fn leaves(node: &BoundedTrieNode) -> i32 {
    node.children.values().map(leaves).sum::<i32>().max(1)
}

/// Follows the fullest branch, and cuts it where it last forks.
fn trim(node: &mut BoundedTrieNode) {
    match node.children.values_mut().max_by_key(|child| leaves(child)).filter(|child| leaves(child) > 1) {
        Some(child) => trim(child),
        None => *node = BoundedTrieNode { truncated: true, children: BTreeMap::new() },
    }
}

impl Payload for HistogramValue {
    fn read(input: &mut &[u8]) -> Result<Self, CoderError> {
        Self::decode(input).map_err(|_| CoderError::Invalid("histogram"))
    }

    fn write(self, out: &mut Vec<u8>) {
        out.extend(self.encode_to_vec());
    }
}

impl Aggregate for HistogramValue {
    fn and(mut self, newer: Self) -> Result<Self, CoderError> {
        if self.bucket_options != newer.bucket_options {
            return Err(CoderError::Invalid("histogram with the buckets of earlier ones"));
        }
        self.count = Some(self.count().plus(newer.count()));
        // Empty buckets at the end may be left out.
        self.bucket_counts.resize(self.bucket_counts.len().max(newer.bucket_counts.len()), 0);
        self.bucket_counts.iter_mut().zip(newer.bucket_counts).for_each(|(sum, count)| *sum = sum.plus(count));
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn info(r#type: &str, name: &str, payload: &[u8]) -> MonitoringInfo {
        MonitoringInfo {
            urn: "beam:metric:user:test:v1".into(),
            r#type: format!("beam:metrics:{type}:v1"),
            labels: [("NAME".into(), name.into())].into(),
            payload: payload.to_vec(),
            start_time: None,
        }
    }

    /// The payloads that result from one bundle for each of `payloads`.
    fn aggregated(r#type: &str, payloads: &[&[u8]]) -> Vec<Vec<u8>> {
        let mut metrics = Metrics::default();
        payloads.iter().for_each(|payload| metrics.add(vec![info(r#type, "a", payload)]));
        metrics.into_infos().into_iter().map(|info| info.payload).collect()
    }

    #[test]
    fn sums_add_up_by_labels_and_survive_being_stored() {
        let (mut first, mut second) = (Metrics::default(), Metrics::default());
        first.add(vec![info("sum_int64", "a", &[100]), info("sum_int64", "b", &[1])]);
        second.add(vec![info("sum_int64", "a", &[100])]);
        let stored = serde_json::to_string(&second).unwrap();
        let expected = r#"[{"urn":"beam:metric:user:test:v1","labels":{"NAME":"a"},"type":"beam:metrics:sum_int64:v1","payload":"ZA=="}]"#;
        assert_eq!(stored, expected);
        first.merge(serde_json::from_str(&stored).unwrap());
        assert_eq!(first.into_infos(), [info("sum_int64", "a", &[0xc8, 1]), info("sum_int64", "b", &[1])]);
        assert_eq!(aggregated("sum_double", &[&1.5f64.to_be_bytes(), &2f64.to_be_bytes()]), [3.5f64.to_be_bytes()]);
    }

    #[test]
    fn an_empty_distribution_leaves_the_extremes_alone() {
        let payloads: [&[u8]; 4] = [&[0, 0, 0, 0], &[2, 12, 5, 7], &[0, 0, 0, 0], &[1, 9, 9, 9]];
        assert_eq!(aggregated("distribution_int64", &payloads), [[3, 21, 5, 9]]);
    }

    #[test]
    fn a_gauge_keeps_the_value_with_the_latest_time() {
        assert_eq!(aggregated("latest_int64", &[&[5, 1], &[9, 2], &[7, 3]]), [[9, 2]]);
    }

    #[test]
    fn string_sets_unite_until_they_are_full() {
        let united = aggregated("set_string", &[b"\0\0\0\x02\x01b\x01a", b"\0\0\0\x02\x01b\x01c"]);
        assert_eq!(united, [b"\0\0\0\x03\x01a\x01b\x01c"]);
        let mut full = vec![0, 0, 0, 1];
        write_bytes(&vec![b'a'; STRING_SET_BYTES + 1], &mut full);
        assert!(aggregated("set_string", &[&full, b"\0\0\0\x01\x01b"]) == [full.clone()]);
    }

    fn trie_of(bound: i32, paths: &[&str]) -> Vec<String> {
        fn flatten(node: &BoundedTrieNode) -> Vec<String> {
            if node.children.is_empty() {
                return vec![if node.truncated { "*" } else { "" }.into()];
            }
            let under = |(name, child)| flatten(child).into_iter().map(move |rest| format!("{name}{rest}"));
            node.children.iter().flat_map(under).collect()
        }
        let single =
            |path: &&str| BoundedTrie { bound, root: None, singleton: path.chars().map(String::from).collect() };
        let payloads: Vec<_> = paths.iter().map(|path| single(path).encode_to_vec()).collect();
        let payloads = aggregated("bounded_trie", &payloads.iter().map(Vec::as_slice).collect::<Vec<_>>());
        flatten(&BoundedTrie::decode(&*payloads[0]).unwrap().root.unwrap())
    }

    #[test]
    fn a_trie_past_its_bounds_is_cut() {
        assert_eq!(trie_of(3, &["", "ab", "ac", "z", "ab"]), ["ab", "ac", "z"]);
        assert_eq!(trie_of(3, &["ab", "ac", "z", "ad", "ae"]), ["a*", "z"]);
        assert_eq!(trie_of(3, &[&"a".repeat(500), "y", "z"]), ["a".repeat(TRIE_DEPTH) + "*", "y".into(), "z".into()]);
    }

    #[test]
    fn histograms_add_up_by_bucket() {
        let histogram = |count, buckets: &[i64]| {
            HistogramValue { count: Some(count), bucket_options: None, bucket_counts: buckets.into() }.encode_to_vec()
        };
        let sum = aggregated("histogram_int64", &[&histogram(3, &[1, 2]), &histogram(5, &[0, 1, 4])]);
        assert_eq!(sum, [histogram(8, &[1, 3, 4])]);
    }

    #[test]
    fn progress_and_unreadable_payloads_are_skipped() {
        assert!(aggregated("progress", &[&[0, 0, 0, 0]]).is_empty());
        assert_eq!(aggregated("sum_int64", &[&[0x80], &[1], &[], &[2]]), [[3]]);
    }
}
