//! Runs a worker's part of an attempt in a child process, for exactly as long as the attempt's link lasts.
//!
//! timely cannot survive the loss of a peer, so a dataflow is never stopped in an orderly way. The child is killed,
//! which is safe because nothing that it does counts until the coordinator commits it. Only a child with SDK harnesses
//! first gets a moment to let them tear down.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout;

use crate::attempt::Seat;
use crate::link::Link;
use crate::protocol::{Directive, Event, ToCoordinator, ToWorker};

/// How long a child that has closed its link gets to exit, before it counts as frozen.
const EXIT_GRACE: Duration = Duration::from_secs(1);
pub const TEARDOWN_GRACE: Duration = Duration::from_secs(6);

/// Offers the worker to a coordinator in this process, for one attempt after another.
pub async fn supervise_local(seat: Seat, joins: UnboundedSender<(usize, ToWorker)>) {
    loop {
        let (near, far) = Link::pair();
        let Ok(()) = joins.send((seat.index, far)) else { return };
        supervise(&seat, near).await;
    }
}

/// Returns, and so closes the link, only once the child is dead. The coordinator relies on that before it cleans up.
pub async fn supervise(seat: &Seat, mut coordinator: ToCoordinator) {
    let Some(start) = coordinator.receive().await else { return };
    if let Err(error) = run_child(seat, start, &mut coordinator).await {
        coordinator.send(Event::Crashed(format!("its process could not be run: {error}")));
    }
}

async fn run_child(seat: &Seat, start: Directive, coordinator: &mut ToCoordinator) -> io::Result<()> {
    let mut process = Command::new(weirline_jobs::this_binary()?)
        .arg("attempt")
        .arg(serde_json::to_string(seat)?)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        // Ctrl-C is for the parent, which would take the child's death for a crash.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()?;
    let (stdout, stdin) = process.stdout.take().zip(process.stdin.take()).expect("both are piped");
    let mut child: ToWorker = Link::over(stdout, stdin);
    let has_harnesses = matches!(&start, Directive::Start(start) if start.is_portable);
    child.send(start);
    loop {
        tokio::select! {
            directive = coordinator.receive() => match directive {
                Some(directive) => child.send(directive),
                None => {
                    drop(child);
                    if has_harnesses && timeout(TEARDOWN_GRACE, process.wait()).await.is_ok() {
                        return Ok(());
                    }
                    return process.kill().await;
                }
            },
            event = child.receive() => match event {
                Some(event) => coordinator.send(event),
                None => break,
            },
        }
    }
    let status = timeout(EXIT_GRACE, process.wait()).await.ok().transpose()?;
    coordinator.send(Event::Crashed(cause_of_death(status)));
    if status.is_none() { process.kill().await } else { Ok(()) }
}

fn cause_of_death(status: Option<ExitStatus>) -> String {
    const SIGKILL: i32 = 9;
    match status {
        None => "its process stopped answering, and was killed".into(),
        Some(status) if status.signal() == Some(SIGKILL) => {
            "its process was killed, most likely for lack of memory. Give it more memory for each core".into()
        }
        Some(status) => format!("its process ended with {status}. Its log says why"),
    }
}
