//! Whether a pipeline can run here.

use itertools::Itertools;
use weirline_plan::{Environment, EnvironmentKind, Graph, Need, Portable, Transform};

use crate::harnesses::{Sdk, sdk_of};

/// What one worker has.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    pub memory_bytes: u64,
    pub cpus: u64,
    pub accelerators: u64,
}

impl Resources {
    pub fn of_this_machine() -> Self {
        let is_gpu = |index: &u64| std::path::Path::new(&format!("/dev/nvidia{index}")).exists();
        Self {
            memory_bytes: memory_bytes().unwrap_or(0),
            cpus: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64),
            accelerators: (0..16).filter(is_gpu).count() as u64,
        }
    }

    pub fn check(&self, need: &Need) -> Result<(), String> {
        let (hint, wanted, unit, present) = match need {
            Need::MemoryBytes(bytes) => ("min_ram", *bytes, "bytes of memory", self.memory_bytes),
            Need::Cpus(cpus) => ("cpu_count", *cpus, "CPUs", self.cpus),
            Need::Accelerator(hint) => {
                let count = hint.split(';').find_map(|part| part.trim().strip_prefix("count:")?.parse().ok());
                ("accelerator", count.unwrap_or(1), "accelerators", self.accelerators)
            }
        };
        if wanted <= present {
            return Ok(());
        }
        Err(format!(
            "its resource hint `{hint}` asks for {wanted} {unit}, and a worker has {present}. Use a larger worker, or \
             drop the hint"
        ))
    }
}

fn memory_bytes() -> Option<u64> {
    if let Ok(info) = std::fs::read_to_string("/proc/meminfo") {
        return Some(info.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<u64>().ok()? * 1024);
    }
    let output = std::process::Command::new("sysctl").args(["-n", "hw.memsize"]).output().ok()?;
    String::from_utf8(output.stdout).ok()?.trim().parse().ok()
}

/// The environment of each step that has one.
pub fn environments(graph: &Graph) -> impl Iterator<Item = (&str, &Environment)> {
    graph.steps.iter().filter_map(|step| match &step.transform {
        Transform::Portable(Portable::Sdk(stage) | Portable::GroupByKey { merge_windows: Some(stage) }) => {
            Some((step.name.as_str(), &*stage.environment))
        }
        _ => None,
    })
}

/// Whatever image a pipeline names, it runs where its program did. That can stand for only one.
pub fn check_images(graph: &Graph) -> Result<(), String> {
    let images = environments(graph).filter_map(|(step, environment)| match &environment.kind {
        EnvironmentKind::Image(image) => Some((step, image.as_deref().unwrap_or("default"), sdk_of(environment))),
        _ => None,
    });
    match images.unique_by(|(_, image, sdk)| (*image, *sdk)).collect_vec()[..] {
        [] | [(_, _, Sdk::Python | Sdk::Java)] => Ok(()),
        [(step, image, Sdk::Other)] => Err(format!(
            "step {step} needs the image `{image}`, whose SDK is neither Python nor Java. Use one of those"
        )),
        [(first_step, first, _), (step, second, _), ..] => Err(format!(
            "step {first_step} needs the image `{first}` and step {step} the image `{second}`, but a job has only its \
             graph image. Keep to one SDK: cross-language transforms are not supported"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_accelerator_hint_is_met_by_its_count() {
        let worker = Resources { memory_bytes: 0, cpus: 1, accelerators: 1 };
        assert!(worker.check(&Need::Accelerator("type:nvidia-l4;count:1;install-nvidia-driver".into())).is_ok());
        let refusal = worker.check(&Need::Accelerator("type:nvidia-l4;count:2".into())).unwrap_err();
        assert!(refusal.contains("`accelerator` asks for 2 accelerators, and a worker has 1"), "{refusal}");
    }
}
