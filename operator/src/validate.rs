//! The checks on a spec that the API server cannot make. Each message names the field and the next step.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PodSpec, PodTemplateSpec};
use serde::Deserialize;
use serde_json::Value;
use weirline_api::{MAX_THREADS, PipelineJobSpec, machine};

use crate::render::{CONTAINERS, SDK, WORKER};
use crate::settings::{Machine, Settings};

const TEMPLATE: &str = "spec.workers.podTemplate";

/// A spec, with what it names looked up and what it spells out parsed.
#[derive(Clone, Debug)]
pub struct ValidSpec {
    pub spec: PipelineJobSpec,
    pub machine: Machine,
    pub template: PodTemplateSpec,
    pub checkpoint_interval: Duration,
}

pub fn validate(spec: PipelineJobSpec, settings: &Settings) -> Result<ValidSpec, String> {
    let name = &spec.workers.machine_type;
    let machine = settings.machine(name).ok_or_else(|| unknown_machine(name, settings))?;
    let (workers, threads) = (spec.autoscaling.initial_workers, machine.threads());
    if i64::from(workers) * i64::from(threads) > MAX_THREADS.into() {
        return Err(format!(
            "spec.autoscaling.initialWorkers: {workers} workers of {threads} threads exceed the limit of {MAX_THREADS} \
             threads; use at most {} workers of {name}",
            MAX_THREADS / threads
        ));
    }
    let checkpoint_interval = humantime::parse_duration(&spec.checkpoint_interval)
        .map_err(|error| format!("spec.checkpointInterval: {error}"))?;
    let template = spec.workers.pod_template.as_ref().map(pod_template).transpose()?.unwrap_or_default();
    Ok(ValidSpec { spec, machine, template, checkpoint_interval })
}

fn unknown_machine(name: &str, settings: &Settings) -> String {
    let known = settings.catalogue().map(String::from).chain(machine::named().map(|(name, _)| name));
    let mut message = format!(
        "spec.workers.machineType: {name} is unknown.{} Use a Compute Engine type such as n2-standard-4 or \
         custom-2-4096, or one from the chart's machineTypes",
        suggestion(name, known)
    );
    let catalogue: Vec<_> = settings.catalogue().collect();
    if !catalogue.is_empty() {
        message += &format!(": {}", catalogue.join(", "));
    }
    message
}

fn suggestion(wrong: &str, known: impl Iterator<Item = String>) -> String {
    let lower = wrong.to_lowercase();
    let nearest = known.map(|name| (strsim::osa_distance(&lower, &name.to_lowercase()), name)).min();
    let near = nearest.filter(|(distance, _)| *distance <= wrong.len().div_ceil(3));
    near.map(|(_, name)| format!(" Did you mean {name}?")).unwrap_or_default()
}

fn pod_template(written: &Value) -> Result<PodTemplateSpec, String> {
    let mut template = PodTemplateSpec::deserialize(written).map_err(|error| format!("{TEMPLATE}: {error}"))?;
    let understood = serde_json::to_value(&template).map_err(|error| format!("{TEMPLATE}: {error}"))?;
    if let Some(path) = dropped_key(written, &understood) {
        return Err(format!("{TEMPLATE}{path} is not a field of a pod template; check its spelling and its level"));
    }
    if let Some(key) = keys(&understood["metadata"]).find(|key| !matches!(*key, "labels" | "annotations")) {
        return Err(format!("{TEMPLATE}.metadata.{key} is the operator's; only labels and annotations may be set"));
    }
    if let Some(key) = keys(&understood["metadata"]["labels"]).find(|key| key.starts_with("weirline.dev/")) {
        return Err(format!("{TEMPLATE}.metadata.labels: {key} is the operator's; remove it"));
    }
    if let Some(field) = template.spec.as_ref().and_then(operators_field) {
        return Err(format!("{TEMPLATE}.spec: {field} is the operator's; remove it"));
    }
    if let Some(pod) = &mut template.spec {
        // `kubectl` shows a sidecar as a container, so a template may name it in either list.
        let sdk: Vec<_> = pod.containers.extract_if(.., |container| container.name == SDK).collect();
        if !sdk.is_empty() {
            pod.init_containers.get_or_insert_default().extend(sdk);
        }
    }
    let containers = template.spec.iter().flat_map(|pod| pod.containers.iter());
    if let Some(stray) = containers.filter(|container| container.image.is_none()).find(|c| c.name != WORKER) {
        return Err(format!(
            "{TEMPLATE}.spec.containers: {:?} has no image; give it one, or name it {WORKER} to change the runner's or \
             {SDK} to change the program's",
            stray.name
        ));
    }
    Ok(template)
}

fn keys(value: &Value) -> impl Iterator<Item = &str> {
    value.as_object().into_iter().flatten().map(|(key, _)| key.as_str())
}

/// Kubernetes' types skip keys that they do not know, so those are the ones that do not survive a round trip.
fn dropped_key(written: &Value, understood: &Value) -> Option<String> {
    match written {
        Value::Object(fields) => {
            fields.iter().filter(|(_, value)| !value.is_null()).find_map(|(key, value)| match understood.get(key) {
                Some(kept) => dropped_key(value, kept).map(|rest| format!(".{key}{rest}")),
                None => Some(format!(".{key}")),
            })
        }
        Value::Array(items) => (items.iter().enumerate())
            .find_map(|(at, item)| dropped_key(item, &understood[at]).map(|rest| format!("[{at}]{rest}"))),
        _ => None,
    }
}

/// The operator starts the runner, and learns the outcome, through these.
fn operators_field(pod: &PodSpec) -> Option<String> {
    if pod.restart_policy.is_some() {
        return Some("restartPolicy".into());
    }
    let containers = pod.containers.iter().chain(pod.init_containers.iter().flatten());
    containers.filter(|c| CONTAINERS.contains(&c.name.as_str())).find_map(|container| {
        let fields = [
            ("image", container.name == SDK && container.image.is_some()),
            ("command", container.command.is_some()),
            ("args", container.args.is_some()),
            ("restartPolicy", container.restart_policy.is_some()),
            ("terminationMessagePath", container.termination_message_path.is_some()),
            ("terminationMessagePolicy", container.termination_message_policy.is_some()),
        ];
        fields.into_iter().find(|(_, set)| *set).map(|(field, _)| format!("{field} of {}", container.name))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{settings, spec};

    fn error(changes: Value) -> String {
        validate(serde_json::from_value(spec(changes)).unwrap(), &settings()).unwrap_err()
    }

    #[test]
    fn an_unknown_machine_type_gets_the_nearest_name_and_the_catalogue() {
        let message = error(json!({"workers": {"machineType": "N2-standard-4"}}));
        assert!(message.contains("Did you mean n2-standard-4?") && message.ends_with(": gpu-large"), "{message}");
        assert!(error(json!({"workers": {"machineType": "gpu-larg"}})).contains("Did you mean gpu-large?"));
        assert!(!error(json!({"workers": {"machineType": "zzz"}})).contains("Did you mean"));
    }

    #[test]
    fn a_catalogue_type_counts_towards_the_thread_limit() {
        let message = error(json!({"workers": {"machineType": "gpu-large"}, "autoscaling": {"initialWorkers": 65}}));
        assert!(message.contains("at most 64 workers"), "{message}");
    }

    #[test]
    fn a_wrong_pod_template_is_named_by_its_path() {
        let worker = |field: &str, value: Value| json!({"spec": {"containers": [{"name": "worker", field: value}]}});
        for (template, expected) in [
            (json!({"nodeSelector": {"a": "b"}}), "podTemplate.nodeSelector is not a field"),
            (worker("resources", json!({"limit": {}})), "podTemplate.spec.containers[0].resources.limit is not"),
            (json!({"spec": {"tolerations": "all"}}), "podTemplate: invalid type"),
            (json!({"metadata": {"name": "x"}}), "metadata.name is the operator's"),
            (json!({"metadata": {"labels": {"weirline.dev/job": "x"}}}), "weirline.dev/job is the operator's"),
            (json!({"spec": {"restartPolicy": "Never"}}), "restartPolicy is the operator's"),
            (worker("args", json!(["x"])), "args of worker is the operator's"),
            (json!({"spec": {"containers": [{"name": "sdk", "image": "x"}]}}), "image of sdk is the operator's"),
            (json!({"spec": {"containers": [{"name": "main"}]}}), "\"main\" has no image"),
        ] {
            let message = error(json!({"workers": {"podTemplate": template}}));
            assert!(message.contains(expected), "{message}");
        }
    }
}
