//! A PipelineJob as the watch delivers it, and the names of its children.
//!
//! Reading a job never fails on what its author wrote: one that did would stop the watch for all the others.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{Resource, ResourceExt};
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use weirline_api::PipelineJob;

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = PipelineJob)]
pub struct Job {
    pub metadata: ObjectMeta,
    #[serde(default, deserialize_with = "shallow")]
    pub spec: Value,
    #[serde(default)]
    pub status: Value,
}

impl Job {
    pub fn id(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    /// The mode cannot change, so this holds even if the rest of the spec is invalid.
    pub fn is_streaming(&self) -> bool {
        self.spec["mode"] == "Streaming"
    }

    pub fn owns(&self, child: &ObjectMeta) -> bool {
        let mut owners = child.owner_references.iter().flatten();
        child.namespace == self.metadata.namespace && owners.any(|owner| owner.uid == self.id())
    }

    pub fn owner_reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: Self::api_version(&()).into(),
            kind: Self::kind(&()).into(),
            name: self.name_any(),
            uid: self.id().into(),
            controller: Some(true),
            block_owner_deletion: None,
        }
    }

    /// Part of the UID is in every child's name, so a job never meets the leftovers of an earlier one of its name.
    fn prefix(&self) -> String {
        format!("{}-{:.8}", self.name_any(), self.id())
    }

    /// A stream's claim is no child: it stays, for the next job of this name to find.
    pub fn claim_name(&self) -> String {
        if self.is_streaming() { format!("{}-weirline-state", self.name_any()) } else { self.prefix() }
    }

    pub fn secret_name(&self) -> String {
        format!("{}-tls", self.prefix())
    }

    pub fn config_name(&self, pod_set: i32) -> String {
        format!("{}-{pod_set}", self.prefix())
    }

    pub fn pod_name(&self, pod_set: i32, index: i32) -> String {
        format!("{}-{index}", self.config_name(pod_set))
    }

    pub fn tls_name(&self) -> String {
        format!("{}.job.weirline.dev", self.id())
    }
}

/// The API server lets `podTemplate` nest deeper than serde_json will go. No valid one comes near this depth.
fn shallow<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    Levels(32).deserialize(deserializer)
}

/// Reads this many levels of JSON, and null for what lies below.
#[derive(Clone, Copy)]
struct Levels(u8);

impl<'de> DeserializeSeed<'de> for Levels {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        match self.0.checked_sub(1) {
            Some(below) => deserializer.deserialize_any(Levels(below)),
            None => IgnoredAny::deserialize(deserializer).map(|_| Value::Null),
        }
    }
}

macro_rules! visit_scalars {
    ($($method:ident($type:ty)),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Value, E> { Ok(value.into()) })*
    };
}

impl<'de> Visitor<'de> for Levels {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    visit_scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| seq.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = map.next_key()? {
            object.insert(key, map.next_value_seed(self)?);
        }
        Ok(object.into())
    }
}

#[cfg(test)]
mod tests {
    use kube::core::WatchEvent;

    use super::*;

    #[test]
    fn a_spec_of_any_shape_and_depth_can_be_watched() {
        let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
        let spec = format!(r#"{{"graph": 7, "workers": {{"podTemplate": {{"x": {deep}}}}}, "mode": "Batch"}}"#);
        let line = format!(r#"{{"type": "ADDED", "object": {{"metadata": {{"name": "a"}}, "spec": {spec}}}}}"#);
        let WatchEvent::Added(job) = serde_json::from_str::<WatchEvent<Job>>(&line).unwrap() else { panic!() };
        assert_eq!((&job.spec["graph"], &job.spec["mode"]), (&7.into(), &"Batch".into()));
    }
}
