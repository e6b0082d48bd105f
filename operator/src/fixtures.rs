//! Inputs that the unit tests share.

use serde_json::{Value, json};

use crate::job::Job;
use crate::settings::Settings;

pub const UID: &str = "0a1b2c3d-0000-4000-8000-000000000000";

pub fn settings() -> Settings {
    let gpu = json!({
        "cpu": 16, "memory": "60Gi", "accelerators": {"nvidia.com/gpu": 2},
        "nodeSelector": {"pool": "gpu"}, "tolerations": [{"key": "gpu"}],
    });
    let settings = json!({"runnerImage": "runner:1", "imagePullPolicy": "Never", "machineTypes": {"gpu-large": gpu}});
    Settings::parse(settings.to_string().as_bytes()).unwrap()
}

/// The smallest valid spec, with these top-level fields in place of its own.
pub fn spec(fields: Value) -> Value {
    let mut spec = json!({"graph": {"yaml": "pipeline: {}"}});
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    spec
}

pub fn job(fields: Value) -> Job {
    let metadata = json!({"name": "clicks", "namespace": "team", "uid": UID, "generation": 1});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec(fields)})).unwrap()
}
