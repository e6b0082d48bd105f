//! The file that `run` and `validate` are given: bare Beam YAML, or a manifest that holds a PipelineJob.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::Spanned;
use weirline_control::{Mode, PipelineSource};

#[derive(clap::Args)]
pub struct FileArgs {
    /// A Beam YAML pipeline, or a manifest with a PipelineJob
    file: PathBuf,
    /// Set a Jinja variable, or a program's option; this wins over the manifest's spec.graph.parameters
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parameter)]
    parameters: Vec<(String, String)>,
    /// Run in Streaming mode, whatever the manifest's spec.mode says
    #[arg(long)]
    streaming: bool,
}

fn parameter(argument: &str) -> Result<(String, String), &'static str> {
    argument.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

#[derive(Debug, PartialEq)]
pub struct JobFile {
    pub source: PipelineSource,
    pub parameters: BTreeMap<String, String>,
    pub mode: Mode,
    pub checkpoint_interval: Option<Duration>,
    /// The folder of the file.
    pub folder: PathBuf,
}

/// Any Kubernetes object. The rest of a PipelineJob's spec is about pods, and only a cluster checks it.
#[derive(Deserialize)]
struct Object {
    kind: Option<String>,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    graph: Option<GraphSpec>,
    #[serde(default)]
    mode: Mode,
    #[serde(default, with = "humantime_serde")]
    checkpoint_interval: Option<Duration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct GraphSpec {
    image: Option<IgnoredAny>,
    yaml: Option<Spanned<String>>,
    yaml_file: Option<PathBuf>,
    #[serde(default)]
    command: Vec<String>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    parameters: BTreeMap<String, String>,
}

impl FileArgs {
    pub fn read(self) -> anyhow::Result<JobFile> {
        let name = self.file.display();
        let text = std::fs::read_to_string(&self.file).with_context(|| format!("cannot read {name} as UTF-8 text"))?;
        let mut job = parse(text, self.file.parent().unwrap_or(Path::new(""))).with_context(|| name.to_string())?;
        job.parameters.extend(self.parameters);
        if self.streaming {
            job.mode = Mode::Streaming;
        }
        Ok(job)
    }
}

fn parse(text: String, folder: &Path) -> anyhow::Result<JobFile> {
    let is_manifest = text.lines().any(|line| line.starts_with("apiVersion:"));
    let objects = match serde_saphyr::from_multiple::<Object>(&text) {
        Ok(objects) => objects,
        Err(error) if is_manifest => bail!(error),
        // A pipeline need not be YAML before Jinja, and its own parser has the better errors.
        Err(_) => Vec::new(),
    };
    if !is_manifest && objects.iter().all(|object| object.kind.is_none()) {
        return Ok(JobFile {
            source: PipelineSource::Yaml(text),
            parameters: BTreeMap::new(),
            mode: Mode::Batch,
            checkpoint_interval: None,
            folder: folder.into(),
        });
    }
    let jobs = objects.into_iter().filter(|object| object.kind.as_deref() == Some("PipelineJob"));
    let Ok(Object { spec, .. }) = jobs.exactly_one() else {
        bail!("a manifest must hold exactly one object with `kind: PipelineJob`")
    };
    let graph = spec.graph.context("the PipelineJob has no spec.graph")?;
    let is_program = !graph.command.is_empty() || !graph.args.is_empty();
    let source = match (graph.yaml, graph.yaml_file) {
        (None, None) if !graph.command.is_empty() || graph.image.is_some() => {
            PipelineSource::Program { command: graph.command, args: graph.args }
        }
        // The blank lines make an error's line that of the manifest.
        (Some(yaml), None) if !is_program => {
            PipelineSource::Yaml("\n".repeat((yaml.referenced.line() as usize).saturating_sub(1)) + &yaml.value)
        }
        (None, Some(in_image)) if !is_program => {
            let beside = folder.join(in_image.file_name().unwrap_or_default());
            ensure!(
                beside.is_file(),
                "spec.graph.yamlFile is in an image, which is not pulled here. Put a copy at {}, or run that file itself",
                beside.display()
            );
            PipelineSource::YamlFile(beside)
        }
        _ => bail!("spec.graph must have exactly one of yaml and yamlFile, or else a command with its args"),
    };
    Ok(JobFile {
        source,
        parameters: graph.parameters,
        mode: spec.mode,
        checkpoint_interval: spec.checkpoint_interval,
        folder: folder.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFEST: &str = "\
apiVersion: v1
kind: PersistentVolumeClaim
spec: {accessModes: [ReadWriteOnce]}
---
apiVersion: weirline.dev/v1alpha1
kind: PipelineJob
spec:
  checkpointInterval: 1m30s
  graph:
    parameters: {day: monday}
    yaml: |
      pipeline:
        type: chain
";

    #[test]
    fn an_inline_pipeline_keeps_the_line_numbers_of_its_manifest() {
        let job = parse(MANIFEST.into(), Path::new("")).unwrap();
        assert_eq!(job.source, PipelineSource::Yaml("\n".repeat(11) + "pipeline:\n  type: chain\n"));
        assert_eq!(job.parameters["day"], "monday");
        assert_eq!(job.checkpoint_interval, Some(Duration::from_secs(90)));
    }

    #[test]
    fn a_template_that_is_not_yet_yaml_is_a_bare_pipeline() {
        let template = "{% for step in steps %}\npipeline: {{ step }}\n{% endfor %}";
        assert_eq!(parse(template.into(), Path::new("")).unwrap().source, PipelineSource::Yaml(template.into()));
    }

    #[test]
    fn a_misspelt_key_of_the_graph_is_refused() {
        let error = parse(MANIFEST.replace("parameters", "params"), Path::new("")).unwrap_err();
        assert!(error.to_string().contains("unknown field `params`"), "{error}");
    }
}
