//! Runs a user's processes where the user's SDK is: on a laptop, or in the graph image's container.
//!
//! A keeper is a process whose standard input is a Unix socket. It reads one [`Task`], runs it, and answers with one
//! [`Ending`], each a line of JSON. When the other side closes or dies, the keeper kills all that the task started. So
//! nothing outlives whoever asked for it, even if that one is killed.

mod banner;
mod commands;
mod keep;
#[allow(unsafe_code)]
mod signals;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use crate::keep::{SUBCOMMAND, keep, keeper, serve, this_binary};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    /// Builds a pipeline and submits it to the Job API at `endpoint`. It may write in `folder`.
    Program { invocation: Invocation, endpoint: String, folder: PathBuf },
    /// Installs what a Python harness needs, unless that is done.
    Install(Sdk),
    /// One of `peers` harnesses on this machine.
    Harness { sdk: Sdk, worker: Worker, peers: usize },
    /// A command that keeps the contract of Beam's containers.
    Boot { command: String, variables: BTreeMap<String, String>, worker: Worker, folder: PathBuf },
}

/// Without a `command`, the `FLEX_TEMPLATE_*` variables name the program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Invocation {
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub parameters: BTreeMap<String, String>,
    pub streaming: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sdk {
    pub language: Language,
    /// Holds [`OPTIONS_FILE`], and the artifacts in [`STAGED_FOLDER`].
    pub folder: PathBuf,
}

pub const OPTIONS_FILE: &str = "options.json";
/// Beam's Python harness looks for the main session under this name.
pub const STAGED_FOLDER: &str = "staged";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Language {
    Python(Python),
    /// The program's `command`, and the names of the staged files in the order of its class path.
    Java {
        command: Vec<String>,
        staged: Vec<String>,
    },
}

/// The interpreter that built a pipeline. `python/sitecustomize.py` submits it among the options.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Python {
    pub executable: String,
    /// What the program had on `sys.path` beyond the interpreter's own.
    pub path: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Worker {
    pub id: String,
    /// Where all of the runner's services are.
    pub endpoint: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ending {
    pub success: bool,
    /// Completes a sentence about the process, such as "ended with exit status: 1".
    pub how: String,
    /// The end of its standard error.
    pub tail: String,
}

impl Ending {
    pub fn failure(how: String) -> Self {
        Self { success: false, how, tail: String::new() }
    }

    /// `what` happened, and the process's last words.
    pub fn explain(&self, what: &str) -> String {
        match self.tail.trim() {
            "" => what.to_owned(),
            tail => format!("{what}. Its standard error ends:\n{tail}"),
        }
    }
}
