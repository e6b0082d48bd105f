//! Which of a harness's log entries reach the worker's log, and at what level. None that lists options ever does.

use weirline_proto::fn_api::LogEntry;
use weirline_proto::fn_api::log_entry::severity::Enum as Severity;

/// Python's harness and `boot` quote options, passwords too, after these. `boot` also relays them with a prefix.
const QUOTING_OPTIONS: [&str; 5] = [
    "Pipeline_options: ",
    "Discarding unparseable args: ",
    "Discarding invalid overrides: ",
    "Unparseable argument: ",
    "Parsed options in boot entrypoint: ",
];
/// Python's warnings about a start that is as it should be.
const NEEDLESS: [&str; 3] =
    ["No session file found", "No semi_persistent_directory", "Not setting flag with value None"];
/// The harnesses' own code: a part of a Python file's path, or of a Java logger's name.
const PLUMBING: [&str; 3] = ["apache_beam/runners/worker/", "org.apache.beam.fn.harness.", "org.apache.beam.sdk.fn."];

/// Whether it is from Beam YAML's `LogForTesting`, which is shown wherever the native one is.
pub(crate) fn is_for_testing(entry: &LogEntry) -> bool {
    !entry.transform_id.is_empty() && entry.log_location.contains("apache_beam/yaml/yaml_provider.py")
}

/// `None` if the entry is not to be logged at all.
pub(crate) fn severity(entry: &LogEntry, is_dismissed: bool) -> Option<Severity> {
    if QUOTING_OPTIONS.iter().any(|phrase| entry.message.contains(phrase)) {
        return None;
    }
    // An SDK complains of the streams that close around it as it leaves.
    let severity = if is_dismissed { entry.severity().min(Severity::Info) } else { entry.severity() };
    let is_routine = severity < Severity::Warn && PLUMBING.iter().any(|part| entry.log_location.contains(part));
    let is_needless = NEEDLESS.iter().any(|start| entry.message.starts_with(start));
    Some(if is_routine || is_needless { Severity::Debug } else { severity })
}
