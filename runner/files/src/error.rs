//! Errors that are fit for a job's status: they hold neither a record's contents nor a credential.

use std::fmt::Display;
use std::io::{self, ErrorKind};

use object_store::RetryError;
use object_store::client::HttpError;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The cause and the next step.
    pub message: String,
    /// Whether the same call may succeed later, with no change to the job.
    pub transient: bool,
    /// Whether the cause is that a file is no longer as it was found.
    pub file_changed: bool,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), transient: false, file_changed: false }
    }

    pub(crate) fn cannot(action: &str, url: &str, cause: impl Display) -> Self {
        Self::new(format!("cannot {action} {url}: {cause}"))
    }

    /// Explains a failure of the file system or of a store, by the most telling error in its chain of causes.
    pub(crate) fn io(action: &str, url: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        // An `io::Error` leaves the error that it wraps out of the chain.
        let chain: Vec<_> = std::iter::successors(Some(error), |error| match error.downcast_ref::<io::Error>() {
            Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
            None => error.source(),
        })
        .collect();
        let root = chain.last().unwrap_or(&error);
        let request = chain.iter().find_map(|error| error.downcast_ref::<RetryError>());
        let (cause, transient) = if let Some((request, status)) = request.and_then(|it| Some((it, it.status()?))) {
            refusal(status.as_u16(), request.body().unwrap_or_default())
        } else if chain.iter().any(|error| error.is::<HttpError>()) {
            let advice = "check the network, AWS_ENDPOINT_URL, and that credentials are set";
            (format!("the store cannot be reached ({root}); {advice}"), true)
        } else if let Some(error) = root.downcast_ref::<io::Error>() {
            local_failure(error)
        } else {
            (root.to_string(), false)
        };
        Self { transient, ..Self::cannot(action, url, cause) }
    }
}

/// Only the error's code is taken from `body`, because S3 echoes the access key and the session token there.
fn refusal(status: u16, body: &str) -> (String, bool) {
    let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map_or("", |(code, _)| code);
    let transient = matches!(status, 200 | 408 | 429 | 500..) || code == "RequestTimeout";
    let advice = match status {
        _ if transient => "try again later",
        401 | 403 => "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and what they may do in this bucket",
        404 => "check that the bucket and the path exist",
        _ => "check AWS_REGION, AWS_ENDPOINT_URL and the credentials",
    };
    (format!("the store answered {}; {advice}", format!("{status} {code}").trim_end()), transient)
}

fn local_failure(error: &io::Error) -> (String, bool) {
    let (advice, transient) = match error.kind() {
        ErrorKind::PermissionDenied => ("give the user that runs the job access to it", false),
        ErrorKind::ReadOnlyFilesystem => ("choose a path on a writable volume", false),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => ("free some space or use a larger volume", true),
        ErrorKind::TimedOut | ErrorKind::Interrupted | ErrorKind::StaleNetworkFileHandle => ("try again", true),
        _ => ("check the path", false),
    };
    (format!("{error}; {advice}"), transient)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_can_resume_once_there_is_space_again() {
        for kind in [ErrorKind::StorageFull, ErrorKind::QuotaExceeded] {
            assert!(Error::io("write", "out", &io::Error::from(kind)).transient);
        }
    }
}
