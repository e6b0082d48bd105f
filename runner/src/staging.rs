//! From a user's pipeline to its graph.
//!
//! All that the graph depends on is settled once, when the job starts, and stored: the pipeline's text and what its
//! reads found, or what its program submitted. So every worker of every attempt builds the same graph, whatever happens
//! to the image or the globs.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use weirline_control::{Failure, FailureReason, Mode, Mount, PipelineSource};
use weirline_files::Input;
use weirline_jobs::{Invocation, Resources, Submission};
use weirline_plan::{Graph, Pipeline, Plan, Transform};
use weirline_proto::pipeline as beam;

use crate::coordinator::Fault;

/// This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StagedPipeline {
    Yaml {
        /// After Jinja.
        text: String,
        /// By the name of the step that reads them.
        inputs: BTreeMap<String, Arc<Input>>,
        /// What Beam's Python SDK made of the steps that are not native.
        expansion: Option<Arc<Submission>>,
        mode: Mode,
    },
    Beam {
        submission: Arc<Submission>,
        /// The program that built it. It is empty for a client of `weirline serve`.
        invocation: Invocation,
        mode: Mode,
    },
}

pub fn render(source: &PipelineSource, parameters: &BTreeMap<String, String>) -> Result<String, Fault> {
    let template = match source {
        PipelineSource::Yaml(text) => text.clone(),
        PipelineSource::YamlFile(path) => std::fs::read_to_string(path)
            .map_err(|error| invalid(None, None, &format!("cannot read {} as UTF-8 text: {error}", path.display())))?,
        PipelineSource::Program { .. } => return Err(invalid(None, None, "a program is not Beam YAML")),
    };
    Ok(weirline_plan::render(&template, parameters)?)
}

impl StagedPipeline {
    pub async fn discover(text: String, mode: Mode) -> Result<Self, Fault> {
        let pipeline = Pipeline::parse(&text, mode)?;
        let pipeline = &pipeline;
        let discoveries = pipeline.reads().into_iter().map(|(step, line, spec)| async move {
            let found = match pipeline.watches(step) {
                true => weirline_files::discover_watched(spec).await,
                false => weirline_files::discover(spec).await,
            };
            match found {
                Ok(input) => Ok((step.to_owned(), Arc::new(input))),
                Err(error) => {
                    Err(Fault { transient: error.transient, ..invalid(Some(step), Some(line), &error.message) })
                }
            }
        });
        let inputs = try_join_all(discoveries).await?.into_iter().collect();
        Ok(Self::Yaml { text, inputs, expansion: None, mode })
    }

    pub fn plan(&self) -> Result<Plan, weirline_plan::Error> {
        match self {
            Self::Yaml { text, inputs, expansion, mode } => {
                Pipeline::parse(text, *mode)?.plan(inputs, expansion.as_ref().map(|expansion| &expansion.pipeline))
            }
            Self::Beam { submission, mode, .. } => {
                let graph = weirline_plan::from_beam(&submission.pipeline)?;
                graph.check_endless(*mode)?;
                Ok(Plan::Ready(graph, Vec::new()))
            }
        }
    }

    pub fn mode(&self) -> Mode {
        let (Self::Yaml { mode, .. } | Self::Beam { mode, .. }) = self;
        *mode
    }

    pub fn graph(&self) -> Result<Graph, weirline_plan::Error> {
        self.plan()?.graph()
    }

    /// The part that an SDK built.
    pub fn submission(&self) -> Option<&Arc<Submission>> {
        match self {
            Self::Yaml { expansion, .. } => expansion.as_ref(),
            Self::Beam { submission, .. } => Some(submission),
        }
    }
}

pub fn is_portable(graph: &Graph) -> bool {
    graph.steps.iter().any(|step| matches!(step.transform, Transform::Portable(_)))
}

/// Refuses a pipeline that needs what Weirline, or a worker with these `resources`, does not have.
pub fn admit(pipeline: &beam::Pipeline, resources: &Resources) -> Result<Graph, Fault> {
    let graph = weirline_plan::from_beam(pipeline)?;
    weirline_jobs::check_images(&graph).map_err(|refusal| invalid(None, None, &refusal))?;
    for (step, need) in weirline_plan::needs(pipeline)? {
        resources.check(&need).map_err(|refusal| invalid(Some(&step), None, &refusal))?;
    }
    Ok(graph)
}

/// Refuses a sink whose output would vanish with its pod.
pub fn check_sinks(graph: &Graph, mounts: &[Mount]) -> Result<(), Fault> {
    for step in &graph.steps {
        if let Transform::Write(spec) = &step.transform {
            check_sink(&spec.path, mounts).map_err(|refusal| invalid(Some(&step.name), Some(step.line), &refusal))?;
        }
    }
    Ok(())
}

/// The same for an SDK's sinks. A relative path starts from the image's working directory, which is not known here, and
/// which is read-only unless it is a volume.
pub fn check_sdk_sinks(staged: &StagedPipeline, mounts: &[Mount]) -> Result<(), Fault> {
    let sinks = staged.submission().into_iter().flat_map(|submission| weirline_plan::file_sinks(&submission.pipeline));
    for (step, pattern) in sinks.filter(|(_, pattern)| pattern.starts_with('/')) {
        check_sink(&pattern, mounts).map_err(|refusal| invalid(Some(step), None, &refusal))?;
    }
    Ok(())
}

fn check_sink(url: &str, mounts: &[Mount]) -> Result<(), String> {
    let Some(path) = weirline_files::local_path(url).filter(|path| !is_durable(path, mounts)) else { return Ok(()) };
    Err(format!(
        "{} is not on a writable volume that outlives the pod, so the output would vanish with it. Write to s3://, or \
         mount a PersistentVolumeClaim there with spec.workers.volumes and volumeMounts.",
        path.display()
    ))
}

/// A sink's path is a prefix of file names, so it is its folder that must be on the volume.
fn is_durable(path: &std::path::Path, mounts: &[Mount]) -> bool {
    let holders = mounts.iter().filter(|mount| path.parent().is_some_and(|folder| folder.starts_with(&mount.path)));
    holders.max_by_key(|mount| mount.path.components().count()).is_some_and(|innermost| innermost.durable)
}

pub fn invalid(step: Option<&str>, line: Option<usize>, message: &str) -> Fault {
    let message = line.map_or_else(|| message.to_owned(), |line| format!("line {line}: {message}"));
    let failure = Failure { reason: FailureReason::InvalidPipeline, step: step.map(String::from), message, count: 1 };
    Fault { failure, transient: false }
}

impl From<weirline_plan::Error> for Fault {
    fn from(error: weirline_plan::Error) -> Self {
        invalid(error.step.as_deref(), error.line, &error.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_mount_of_a_sinks_folder_decides_whether_it_lasts() {
        let mounts =
            [Mount { path: "/data".into(), durable: true }, Mount { path: "/data/tmp".into(), durable: false }];
        let lasts = |path: &str| is_durable(path.as_ref(), &mounts);
        assert!(lasts("/data/out") && lasts("/data/tmpfiles/out"));
        assert!(!lasts("/data/tmp/out") && !lasts("/database/out") && !lasts("/data") && !lasts("/out"));
    }
}
