//! How a machine type is divided between the runner and the graph image's SDK. Their requests add up to the machine's.
//!
//! Whether Beam YAML has any use for its SDK is known only once its pod runs. So there the runner may take the whole
//! machine, as it may without an image, and the SDK may take what it would for a program.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::settings::Machine;
use crate::validate::ValidSpec;

const MIB: u64 = 1 << 20;
/// What the runner needs beside an SDK, however small the machine.
const LEAST_RUNNER_MIB: u64 = 256;

type Amounts = BTreeMap<String, Quantity>;

pub fn of_worker(valid: &ValidSpec, scratch: Option<Quantity>) -> ResourceRequirements {
    let machine = &valid.machine;
    let mut resources = if valid.spec.graph.image.is_some() {
        share(machine, runner_milli_cpu(machine), format!("{}Mi", runner_mib(machine)))
    } else {
        share(machine, machine.milli_cpu, machine.memory.clone())
    };
    if !valid.spec.graph.is_program() {
        resources.limits.get_or_insert_default().insert("memory".into(), Quantity(machine.memory.clone()));
    }
    resources.requests.get_or_insert_default().extend(scratch.map(|size| ("ephemeral-storage".into(), size)));
    resources
}

pub fn of_sdk(machine: &Machine) -> ResourceRequirements {
    let mib = number(&machine.memory) / MIB - runner_mib(machine);
    let mut resources = share(machine, machine.milli_cpu - runner_milli_cpu(machine), format!("{mib}Mi"));
    let accelerators = machine.accelerators.iter().map(|(name, count)| (name.clone(), Quantity(count.to_string())));
    resources.limits.get_or_insert_default().extend(accelerators);
    resources
}

/// Little enough to fit beside the workers of the next run.
pub fn of_clean_up() -> ResourceRequirements {
    let amounts = |cpu: &str| {
        Amounts::from([
            ("cpu".into(), Quantity(cpu.into())),
            ("memory".into(), Quantity(format!("{LEAST_RUNNER_MIB}Mi"))),
        ])
    };
    ResourceRequirements { requests: Some(amounts("10m")), limits: Some(amounts("500m")), claims: None }
}

fn runner_milli_cpu(machine: &Machine) -> u32 {
    machine.milli_cpu / 4
}

fn runner_mib(machine: &Machine) -> u64 {
    let whole = number(&machine.memory) / MIB;
    (whole / 4).max(LEAST_RUNNER_MIB).min(whole / 2)
}

fn share(machine: &Machine, milli_cpu: u32, memory: String) -> ResourceRequirements {
    let cpu = |milli: u32| ("cpu".to_owned(), Quantity(format!("{milli}m")));
    let mut limits = Amounts::from([("memory".to_owned(), Quantity(memory))]);
    let mut requests = limits.clone();
    requests.extend([cpu(milli_cpu)]);
    // Whole cores are bounded by the thread count. A limit on them would only add throttling.
    if !machine.milli_cpu.is_multiple_of(1000) {
        limits.extend([cpu(machine.milli_cpu)]);
    }
    ResourceRequirements { requests: Some(requests), limits: Some(limits), claims: None }
}

/// A device is given to one container, and only the user's code has any use for it.
pub fn move_accelerators(worker: &mut Container, sdk: &mut Container) {
    let (from, to) = (worker.resources.get_or_insert_default(), sdk.resources.get_or_insert_default());
    for (from, to) in [(&mut from.requests, &mut to.requests), (&mut from.limits, &mut to.limits)] {
        let moved = from.get_or_insert_default().extract_if(.., |name, _| is_extended(name));
        to.get_or_insert_default().extend(moved);
    }
}

pub fn memory(container: &Container) -> u64 {
    limits(container).filter(|(name, _)| *name == "memory").map(|(_, amount)| number(&amount.0)).sum()
}

pub fn accelerators(container: &Container) -> u64 {
    limits(container).filter(|(name, _)| is_extended(name)).map(|(_, amount)| number(&amount.0)).sum()
}

fn limits(container: &Container) -> impl Iterator<Item = (&String, &Quantity)> {
    container.resources.iter().flat_map(|resources| resources.limits.iter().flatten())
}

fn is_extended(resource: &str) -> bool {
    resource.contains('/')
}

/// The whole units in a quantity. It is 0 for one that is malformed, whose pod the API server will refuse by name.
fn number(quantity: &str) -> u64 {
    let digits = quantity.trim_end_matches(char::is_alphabetic);
    let suffix = &quantity[digits.len()..];
    let power = |suffixes: [&str; 6]| (1..).zip(suffixes).find_map(|(power, known)| (known == suffix).then_some(power));
    let binary = power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|power| 1024_f64.powi(power));
    let decimal = power(["k", "M", "G", "T", "P", "E"]).map(|power| 1000_f64.powi(power));
    let unit = binary.or(decimal).unwrap_or(if suffix == "m" { 0.001 } else { 1.0 });
    (digits.parse().unwrap_or(0.0) * unit) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quantities_of_kubernetes_documentation_are_read() {
        let read = ["128974848", "129e6", "129M", "128974848000m", "123Mi", "1.5Gi"].map(number);
        assert_eq!(read, [128_974_848, 129_000_000, 129_000_000, 128_974_848, 128_974_848, 1_610_612_736]);
    }
}
