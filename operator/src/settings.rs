//! What the chart's values tell the operator, and the machine types that follow from them.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::Toleration;
use serde::Deserialize;
use weirline_api::machine;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    pub runner_image: String,
    pub image_pull_policy: String,
    pub storage_url: Option<String>,
    machine_types: BTreeMap<String, CatalogueEntry>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct CatalogueEntry {
    cpu: Option<f64>,
    memory: Option<String>,
    accelerators: BTreeMap<String, u32>,
    node_selector: BTreeMap<String, String>,
    tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub milli_cpu: u32,
    /// A Kubernetes quantity.
    pub memory: String,
    /// Extended resources, such as `nvidia.com/gpu`.
    pub accelerators: BTreeMap<String, u32>,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
}

impl Machine {
    pub fn threads(&self) -> u32 {
        self.milli_cpu.div_ceil(1000)
    }
}

impl Settings {
    pub fn parse(json: &[u8]) -> anyhow::Result<Self> {
        let settings: Self = serde_json::from_slice(json).context("reading the chart's settings")?;
        for name in settings.machine_types.keys() {
            if machine::is_reserved(name) && machine::size(name).is_none() {
                bail!(
                    "machineTypes.{name} starts like a Compute Engine series but is none of its types, so no job \
                     could name it; give it another prefix"
                );
            }
            if settings.machine(name).is_none() {
                bail!("machineTypes.{name} is not a Compute Engine type, so it needs cpu and memory");
            }
        }
        Ok(settings)
    }

    pub fn machine(&self, name: &str) -> Option<Machine> {
        let entry = self.machine_types.get(name).cloned().unwrap_or_default();
        let size = machine::size(name);
        Some(Machine {
            milli_cpu: entry.cpu.map(|cpu| (cpu * 1000.0).round() as u32).or(size.map(|size| size.milli_cpu))?,
            memory: entry.memory.or(size.map(|size| format!("{}Mi", size.memory_mib)))?,
            accelerators: entry.accelerators,
            node_selector: entry.node_selector,
            tolerations: entry.tolerations,
        })
    }

    pub fn catalogue(&self) -> impl Iterator<Item = &str> {
        self.machine_types.keys().map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(machine_types: Value) -> anyhow::Result<Settings> {
        let settings = json!({"runnerImage": "r", "imagePullPolicy": "Never", "machineTypes": machine_types});
        Settings::parse(settings.to_string().as_bytes())
    }

    #[test]
    fn the_catalogue_adds_types_and_places_known_ones() {
        let settings =
            parse(json!({"odd": {"cpu": 2.3, "memory": "1Gi"}, "e2-small": {"nodeSelector": {"pool": "a"}}})).unwrap();
        let (odd, small) = (settings.machine("odd").unwrap(), settings.machine("e2-small").unwrap());
        assert_eq!((odd.milli_cpu, odd.threads(), odd.memory.as_str()), (2300, 3, "1Gi"));
        assert_eq!((small.milli_cpu, small.threads(), small.memory.as_str()), (500, 1, "2048Mi"));
        assert_eq!(small.node_selector["pool"], "a");
    }

    #[test]
    fn an_entry_that_no_job_could_use_is_refused() {
        let unsized_ = parse(json!({"big": {"nodeSelector": {"pool": "a"}}})).unwrap_err();
        assert!(unsized_.to_string().contains("needs cpu and memory"));
        let reserved = parse(json!({"n2-big": {"cpu": 1, "memory": "1Gi"}})).unwrap_err();
        assert!(reserved.to_string().contains("another prefix"));
    }
}
