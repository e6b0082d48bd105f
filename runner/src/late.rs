//! Where a job keeps the data that came after its window's allowed lateness: a sink for each step that may drop any.

use weirline_control::LATE_FOLDER;
use weirline_model::{Environment, Node};
use weirline_state::Checkpoint;

const ROLE: &str = " (late data)";
const MAX_NAME_BYTES: usize = 100;

/// Appends a sink for each late output.
pub fn attach(nodes: &mut Vec<Node>, storage_url: &str, environment: &dyn Environment) {
    let sink = |(index, node): (usize, &Node)| {
        let (name, path) = (format!("{}{ROLE}", node.step), path(storage_url, &node.step));
        let stage = weirline_native::keep_late(&path, node.late.clone()?, &name, environment);
        let (step, inputs) = (node.step.clone(), vec![(index, node.outputs)]);
        Some(Node { step, name, inputs, keyed: false, bounded: false, outputs: 0, late: None, stage })
    };
    let sinks: Vec<_> = nodes.iter().enumerate().filter_map(sink).collect();
    nodes.extend(sinks);
}

pub fn count(checkpoint: &Checkpoint) -> u64 {
    checkpoint.stages.iter().filter(|(name, _)| name.ends_with(ROLE)).map(|(_, stage)| stage.counts.input).sum()
}

/// A step's name may hold anything. Where it must change to be a folder's, its hash keeps it apart from the others.
fn path(storage_url: &str, step: &str) -> String {
    let plain = |character: char| if character.is_ascii_alphanumeric() { character } else { '-' };
    let mut folder: String = step.chars().map(plain).take(MAX_NAME_BYTES).collect();
    if folder != step {
        folder += &format!("-{:08x}", xxhash_rust::xxh3::xxh3_64(step.as_bytes()) as u32);
    }
    format!("{}/{LATE_FOLDER}/{folder}/part", storage_url.trim_end_matches('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_step_gets_one_folder_of_its_own_inside_the_store() {
        assert_eq!(path("s3://b/job/", "Sum"), "s3://b/job/late/Sum/part");
        let [up, down] = ["../*", "a/../*"].map(|step| path("/job", step));
        assert!(up.starts_with("/job/late/-----") && down.matches('/').count() == 4);
        assert_ne!(path("/job", "a/b"), path("/job", "a.b"));
    }
}
