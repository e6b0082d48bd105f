//! What a pipeline's options mean here. All of them reach the harnesses, so the pipeline's own code can read them.

use itertools::Itertools;
use prost_types::value::Kind;
use serde_json::Value;

use crate::Submission;

/// These ask something of the Dataflow service. Java's names arrive in this form too.
const OF_DATAFLOW: &str = "autoscaling_algorithm create_from_snapshot dataflow_endpoint dataflow_job_file \
    dataflow_kms_key dataflow_service_options dataflow_worker_jar disk_provisioned_iops \
    disk_provisioned_throughput_mibps disk_size_gb disk_type dry_run enable_hot_key_logging enable_artifact_caching \
    flex_r_s_goal flexrs_goal labels machine_type max_num_workers min_cpu_platform network num_workers \
    number_of_worker_harness_threads prebuild_sdk_container_engine project region sdk_container_image \
    sdk_harness_container_image_overrides sdk_location service_account service_account_email staging_location \
    subnetwork temp_location template_location transform_name_mapping update use_public_ips worker_disk_type \
    worker_machine_type worker_region worker_zone zone";
/// Python sends every option, given or not.
const DEFAULTS: [&str; 5] = ["", "0", "container", "default", "https://dataflow.googleapis.com"];

fn key(name: &str) -> String {
    format!("beam:option:{name}:v1")
}

impl Submission {
    pub(crate) fn text_option(&self, name: &str) -> Option<&str> {
        match &self.options.fields.get(&key(name))?.kind {
            Some(Kind::StringValue(text)) => Some(text),
            _ => None,
        }
    }

    /// Names the Dataflow options that were given, if any were.
    pub fn ignored_options(&self) -> Option<String> {
        let is_given = |name: &&str| match self.options.fields.get(&key(name)).map_or(Value::Null, json) {
            Value::Null => false,
            Value::Bool(set) => set || *name == "use_public_ips",
            Value::Number(number) => number.as_f64() != Some(0.0),
            Value::String(text) => !DEFAULTS.contains(&text.as_str()),
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
        };
        let names = OF_DATAFLOW.split_whitespace().filter(is_given).join(", ");
        (!names.is_empty()).then(|| {
            format!("Weirline ignores these Dataflow options, though the pipeline's own code can read them: {names}")
        })
    }

    pub(crate) fn harness_options(&self) -> prost_types::Struct {
        let mut options = self.options.clone();
        // With these a harness would start Google's profiler.
        options.fields.remove(&key("dataflow_service_options"));
        options
    }
}

pub(crate) fn to_json(fields: &prost_types::Struct) -> Value {
    fields.fields.iter().map(|(name, value)| (name.clone(), json(value))).collect()
}

fn json(value: &prost_types::Value) -> Value {
    match &value.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(set)) => (*set).into(),
        // As protobuf's own JSON has it, since an integer option may refuse `4.0`.
        Some(Kind::NumberValue(number)) if *number as i64 as f64 == *number => (*number as i64).into(),
        Some(Kind::NumberValue(number)) => (*number).into(),
        Some(Kind::StringValue(text)) => text.as_str().into(),
        Some(Kind::ListValue(list)) => list.values.iter().map(json).collect(),
        Some(Kind::StructValue(fields)) => to_json(fields),
    }
}
