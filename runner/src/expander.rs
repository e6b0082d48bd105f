//! Has Beam's Python SDK expand the steps of a Beam YAML pipeline that are not native, by running `expand.py` as a
//! program. It runs once for each such step, since what one gives decides whether the next is native.

use std::sync::{Arc, Mutex, PoisonError};

use weirline_control::FailureReason;
use weirline_jobs::{Host, Invocation, Resources, Task};
use weirline_plan::Plan;

use crate::coordinator::Fault;
use crate::program::Program;
use crate::staging::StagedPipeline;

const PYTHON: &str = "python3";
const SCRIPT: &str = include_str!("expand.py");
/// Importing Beam would take seconds. The others come with its `yaml` extra.
const FIND_BEAM: &str = "import importlib.util, sys; \
    sys.exit(not all(map(importlib.util.find_spec, ['apache_beam', 'docstring_parser', 'jinja2', 'pandas'])))";
const NONE_HERE: &str = "The step would run in Beam's Python SDK, but no `python3` on PATH has it. Install it with \
    `pip install 'apache-beam[yaml]'`, or keep to the native subset";
const NONE_IN_IMAGE: &str = "The step would run in Beam's Python SDK, but the graph image has no `python3` on PATH with \
    it. Add `pip install 'apache-beam[yaml]'` to the image, or keep to the native subset";
const NO_IMAGE: &str = "The step would run in Beam's Python SDK, but the job has no graph image. Name one with `python3` \
    and apache-beam[yaml] in spec.graph.image, or keep to the native subset";

pub struct Expander {
    sdk: Option<(Host, Resources)>,
    /// The one that gave the last expansion, and holds its artifacts.
    program: Mutex<Option<Arc<Program>>>,
}

impl Expander {
    pub fn new(sdk: Option<(Host, Resources)>) -> Self {
        Self { sdk, program: Mutex::default() }
    }

    pub fn program(&self) -> Option<Arc<Program>> {
        self.program.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub async fn expand(&self, mut staged: StagedPipeline) -> Result<StagedPipeline, Fault> {
        let mut last = None;
        while let Plan::Unexpanded { request, reason } = staged.plan()?
            && let StagedPipeline::Yaml { expansion, .. } = &mut staged
        {
            let refusal = |message| Fault::from(weirline_plan::Error { message, ..reason.clone() });
            let missing = |advice| refusal(format!("{}. {advice}", reason.message));
            let Some((host, resources)) = &self.sdk else { return Err(missing(NO_IMAGE)) };
            if last.is_none() && !has_beam(host).await? {
                return Err(missing(if matches!(host, Host::Local { .. }) { NONE_HERE } else { NONE_IN_IMAGE }));
            }
            if last.replace(request.clone()).as_ref() == Some(&request) {
                return Err(refusal(
                    "Beam's Python SDK left it out of the pipeline; use a transform that does something".into(),
                ));
            }
            // The script answers with a pipeline, or else by replacing the request with its refusal.
            let path = host.folder().join("expansion");
            tokio::fs::write(&path, &request).await.map_err(|error| {
                Fault::new(FailureReason::WorkerCrashed, format!("cannot write {}: {error}", path.display()), true)
            })?;
            let command = [PYTHON, "-c", SCRIPT, &path.to_string_lossy()].map(String::from).into();
            let program = Program::new(Invocation { command, ..Invocation::default() }, host.clone(), *resources);
            match program.submit().await {
                Ok(submitted) => *expansion = Some(Arc::clone(&submitted.submission)),
                Err(fault) if fault.transient => return Err(fault),
                Err(fault) => {
                    let answer = tokio::fs::read_to_string(&path).await.ok().filter(|answer| *answer != request);
                    let failed =
                        || format!("{}. `{PYTHON}` could not expand it: {}", reason.message, fault.failure.message);
                    return Err(refusal(answer.unwrap_or_else(failed)));
                }
            }
            program.stop().await;
            *self.program.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(program));
        }
        Ok(staged)
    }
}

async fn has_beam(host: &Host) -> Result<bool, Fault> {
    let trouble = |message| Fault::new(FailureReason::WorkerCrashed, message, true);
    let invocation =
        Invocation { command: [PYTHON, "-c", FIND_BEAM].map(String::from).into(), ..Invocation::default() };
    let task = Task::Program { invocation, endpoint: String::new(), folder: host.folder() };
    let process = host.start(&task).await.map_err(trouble)?;
    let ending = process.wait().await;
    if process.was_lost() { Err(trouble(format!("`{PYTHON}` {}", ending.how))) } else { Ok(ending.success) }
}
