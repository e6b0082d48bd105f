//! The `PipelineJob` resource.
//!
//! Doc comments on fields are what `kubectl explain` prints. Whatever the API server can check is a default, a bound
//! or a CEL rule in the schema, so there is no webhook.

pub mod machine;
mod spec;
mod status;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, ValidationRule,
};
use kube::CustomResourceExt;
use serde_json::json;

pub use spec::*;
pub use status::*;

/// The label that holds the job's name on everything that the operator makes for it.
pub const JOB_LABEL: &str = "weirline.dev/job";

/// Keys hash to this many groups and a thread owns at least one, so it bounds workers times threads.
pub const MAX_THREADS: u32 = 1024;

/// The CustomResourceDefinition, as it is kept in `crds/`.
pub fn crd() -> CustomResourceDefinition {
    let mut crd = PipelineJob::crd();
    let roots = crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut());
    for root in roots {
        let name_fits = ValidationRule {
            rule: "self.metadata.name.size() <= 63".into(),
            message: Some("metadata.name may have at most 63 characters, because it labels the job's pods".into()),
            ..Default::default()
        };
        root.x_kubernetes_validations = Some(vec![name_fits, graph_keeps_state()]);
        // To kstatus, an object with no status is healthy. This default says that the operator has yet to see it.
        if let Some(status) = root.properties.as_mut().and_then(|properties| properties.get_mut("status")) {
            status.default = Some(JSON(json!({"observedGeneration": -1})));
        }
    }
    crd
}

/// Status may lag. An edit that slips through starts a run that finds the old one's state, and stalls.
fn graph_keeps_state() -> ValidationRule {
    let rule = "self.spec.graph == oldSelf.spec.graph \
                || !has(oldSelf.status.storage) || !has(oldSelf.status.storage.stateId) \
                || !has(oldSelf.status.checkpoints) || oldSelf.status.checkpoints == 0 \
                || oldSelf.status.phase == 'Succeeded' \
                || has(self.spec.restoreFrom) && has(self.spec.restoreFrom.emptyInsteadOf) \
                && self.spec.restoreFrom.emptyInsteadOf == oldSelf.status.storage.stateId";
    let message = "'a new graph cannot keep the state of a streaming job. To start it with no state, also set \
                   spec.restoreFrom to {emptyInsteadOf: ' + oldSelf.status.storage.stateId + '}'";
    ValidationRule {
        rule: rule.into(),
        message_expression: Some(message.into()),
        field_path: Some(".spec.graph".into()),
        reason: Some("FieldValueForbidden".into()),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn the_crd_fits_the_annotation_of_a_client_side_apply() {
        assert!(serde_json::to_vec(&crd()).unwrap().len() < 262_144);
    }

    #[test]
    fn every_field_has_a_description() {
        fn check(path: &str, schema: &Value) {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                let path = format!("{path}.{name}");
                assert!(field["description"].is_string(), "{path}");
                check(&path, field);
            }
        }
        let crd = serde_json::to_value(crd()).unwrap();
        let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        assert!(root["properties"]["spec"].is_object());
        check("", root);
    }
}
