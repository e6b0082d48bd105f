//! The keeper's life, and the server that starts one for each connection.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;
use std::{fs, thread};

use crate::banner::copy_without_banner;
use crate::{Ending, Task, commands, signals};

/// A binary that calls [`keeper`] must call [`keep`] when this is its argument.
pub const SUBCOMMAND: &str = "keep";
const TAIL_BYTES: usize = 4096;
/// A process that has left the family may hold standard error open for ever.
const DRAIN_GRACE: Duration = Duration::from_secs(1);

/// Serves until SIGTERM.
pub fn serve(socket: &Path) -> io::Result<()> {
    signals::act_as_init();
    // A container that restarts finds its old socket.
    let _ = fs::remove_file(socket);
    for connection in UnixListener::bind(socket)?.incoming() {
        if let Err(error) = connection.and_then(|connection| keeper(connection)?.spawn()) {
            let _ = writeln!(io::stderr(), "cannot start a process: {error}");
        }
    }
    Ok(())
}

/// The command that makes this binary the keeper of a connection.
pub fn keeper(connection: UnixStream) -> io::Result<Command> {
    let mut command = Command::new(this_binary()?);
    // In a group of its own, Ctrl-C does not end it before it has cleaned up.
    command.arg(SUBCOMMAND).stdin(OwnedFd::from(connection)).process_group(0);
    Ok(command)
}

/// On Linux this is the running version, even after an upgrade has replaced its file.
pub fn this_binary() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    Ok(if path.exists() { path } else { "/proc/self/exe".into() })
}

pub fn keep() -> io::Result<()> {
    signals::await_children();
    let mut connection = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (mut requests, mut line) = (BufReader::new(connection.try_clone()?), String::new());
    if requests.read_line(&mut line)? == 0 {
        return Ok(());
    }
    let task: Task = serde_json::from_str(&line)?;
    let is_harness = matches!(task, Task::Harness { .. } | Task::Boot { .. });
    let ending = match commands::command(&task) {
        Ok(Some(mut command)) => run(&mut command, is_harness, requests).unwrap_or_else(|error| {
            Ending::failure(format!("could not be started: `{}`: {error}", command.get_program().display()))
        }),
        Ok(None) => Ending { success: true, how: "had nothing to do".into(), tail: String::new() },
        Err(error) => Ending::failure(format!("could not be started: {error}")),
    };
    // Nobody may be left to hear it.
    let _ = writeln!(connection, "{}", serde_json::to_string(&ending)?);
    Ok(())
}

fn run(command: &mut Command, is_harness: bool, mut requests: impl Read + Send + 'static) -> io::Result<Ending> {
    let earlier_kills = out_of_memory_kills();
    let stdout = if is_harness { Stdio::piped() } else { Stdio::inherit() };
    let mut child = command.stdin(Stdio::null()).stdout(stdout).stderr(Stdio::piped()).process_group(0).spawn()?;
    let (leader, mut stderr) = (child.id(), child.stderr.take().expect("it is piped"));
    thread::spawn(move || {
        let _ = io::copy(&mut requests, &mut io::sink());
        kill_family(leader);
    });
    let (tail, (draining, drained)) = (Tail::default(), mpsc::channel::<()>());
    let mut writer = tail.clone();
    if let Some(stdout) = child.stdout.take() {
        let draining = draining.clone();
        thread::spawn(move || {
            let _ = copy_without_banner(stdout, &mut io::stdout());
            let _ = io::stdout().flush();
            drop(draining);
        });
    }
    thread::spawn(move || {
        let _ = if is_harness {
            copy_without_banner(stderr, &mut writer)
        } else {
            io::copy(&mut stderr, &mut writer).map(drop)
        };
        drop(draining);
    });

    let status = child.wait()?;
    signals::kill_group(leader);
    let _ = drained.recv_timeout(DRAIN_GRACE);
    let how = if status.signal() == Some(signals::SIGKILL) && out_of_memory_kills() > earlier_kills {
        "was killed because the SDK's container ran out of memory".into()
    } else {
        format!("ended with {status}")
    };
    Ok(Ending { success: status.success(), how, tail: tail.text() })
}

/// In this container, from cgroups of either version. Kubernetes tells only of a kill that ends the whole container.
fn out_of_memory_kills() -> Option<u64> {
    let files = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];
    let counts = files.into_iter().find_map(|file| fs::read_to_string(file).ok())?;
    counts.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

/// Beam's `boot` starts its harness in a group of its own, so the groups that descendants lead go too.
fn kill_family(leader: u32) {
    let parent_of = |entry: io::Result<fs::DirEntry>| {
        let stat = fs::read_to_string(entry.ok()?.path().join("stat")).ok()?;
        let (pid, parent) = (stat.split(' ').next()?, stat.rsplit_once(") ")?.1.split(' ').nth(1)?);
        Some((pid.parse().ok()?, parent.parse().ok()?))
    };
    let parents: Vec<(u32, u32)> = fs::read_dir("/proc").into_iter().flatten().filter_map(parent_of).collect();
    let mut family = vec![leader];
    while let Some(member) = family.pop() {
        signals::kill_group(member);
        family.extend(parents.iter().filter(|(_, parent)| *parent == member).map(|(pid, _)| pid));
    }
}

/// Passes bytes on to standard error, and remembers the last.
#[derive(Clone, Default)]
struct Tail(Arc<Mutex<VecDeque<u8>>>);

impl Tail {
    fn text(&self) -> String {
        let mut bytes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_cut = bytes.len() == TAIL_BYTES;
        let text = String::from_utf8_lossy(bytes.make_contiguous());
        let whole_lines = text.split_once('\n').filter(|(_, rest)| is_cut && !rest.trim().is_empty());
        whole_lines.map_or(&*text, |(_, rest)| rest).to_owned()
    }
}

impl Write for Tail {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        let _ = io::stderr().write_all(more);
        let mut bytes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        bytes.extend(more);
        let excess = bytes.len().saturating_sub(TAIL_BYTES);
        bytes.drain(..excess);
        Ok(more.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
