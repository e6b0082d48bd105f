//! Where a user's processes run, and a handle on one of them.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::time::{Instant, sleep, timeout};
use weirline_keeper::{Ending, Task};

/// The graph image's container may start after this one, or be restarting.
const AGENT_PATIENCE: Duration = Duration::from_secs(600);
const KILL_PATIENCE: Duration = Duration::from_secs(3);
/// Beam's own containers bring these, so a program seldom has them.
const JAVA_LIBRARIES: [(&str, &str); 2] = [
    ("ClassNotFoundException: org.apache.beam.fn.harness.FnHarness", "org.apache.beam:beam-sdks-java-harness"),
    ("ClassNotFoundException: org.github.jamm.", "com.github.jbellis:jamm:0.4.0"),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Host {
    /// This machine. Processes start in `directory`, and may write in `folder`.
    Local { directory: PathBuf, folder: PathBuf },
    /// The container whose agent listens on this socket.
    Agent(PathBuf),
}

impl Host {
    /// A folder that both this process and those that it starts can write in.
    pub fn folder(&self) -> PathBuf {
        match self {
            Self::Local { folder, .. } => folder.clone(),
            Self::Agent(socket) => socket.with_file_name(""),
        }
    }

    pub async fn start(&self, task: &Task) -> Result<Process, String> {
        let start = async {
            let (reader, mut writer) = self.connect(task).await?.into_split();
            writer.write_all((serde_json::to_string(task)? + "\n").as_bytes()).await?;
            let ending = async {
                let line = BufReader::new(reader).lines().next_line().await.ok().flatten();
                line.and_then(|line| serde_json::from_str(&line).ok())
            };
            io::Result::Ok(Process { lifeline: Some(writer).into(), ending: ending.boxed().shared() })
        };
        start.await.map_err(|error| match self {
            Self::Local { .. } => format!("cannot start a process: {error}"),
            Self::Agent(socket) => {
                format!("cannot reach the graph image's container at {}: {error}. See its log", socket.display())
            }
        })
    }

    async fn connect(&self, task: &Task) -> io::Result<UnixStream> {
        match self {
            Self::Local { directory, .. } => {
                let (near, far) = std::os::unix::net::UnixStream::pair()?;
                let mut keeper = tokio::process::Command::from(weirline_keeper::keeper(far)?);
                if !matches!(task, Task::Program { .. }) {
                    // An attempt's standard output is its link.
                    keeper.stdout(io::stderr());
                }
                let mut keeper = keeper.current_dir(directory).spawn()?;
                tokio::spawn(async move { keeper.wait().await });
                near.set_nonblocking(true)?;
                UnixStream::from_std(near)
            }
            Self::Agent(socket) => {
                let deadline = Instant::now() + AGENT_PATIENCE;
                loop {
                    match UnixStream::connect(socket).await {
                        Err(error) if is_not_yet_up(&error) && Instant::now() < deadline => {
                            sleep(Duration::from_millis(100)).await;
                        }
                        connected => return connected,
                    }
                }
            }
        }
    }
}

fn is_not_yet_up(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}

/// The process and all that it started are killed when this is dropped, or when this process dies.
pub struct Process {
    lifeline: std::sync::Mutex<Option<OwnedWriteHalf>>,
    ending: Shared<BoxFuture<'static, Option<Ending>>>,
}

impl Process {
    pub async fn wait(&self) -> Ending {
        let lost = || Ending::failure("was killed with its container, most likely for lack of memory".into());
        self.ending.clone().await.unwrap_or_else(lost)
    }

    /// Whether it was seen to go with its container, and so through no fault of its own.
    pub fn was_lost(&self) -> bool {
        matches!(self.ending.peek(), Some(None))
    }

    pub async fn kill(&self) -> Ending {
        drop(crate::lock(&self.lifeline).take());
        timeout(KILL_PATIENCE, self.wait()).await.unwrap_or_else(|_| Ending::failure("did not end when killed".into()))
    }

    /// Kills it at the deadline.
    pub async fn wait_at_most(&self, deadline: Duration) -> Ending {
        match timeout(deadline, self.wait()).await {
            Ok(ending) => ending,
            Err(_) => {
                let how = format!("did not end within {} seconds, and was killed", deadline.as_secs());
                Ending { success: false, how, ..self.kill().await }
            }
        }
    }
}

#[async_trait::async_trait]
impl weirline_harness::Running for Process {
    async fn ended(&self) -> String {
        let ending = self.wait().await;
        let missing = JAVA_LIBRARIES.iter().find(|(class, _)| ending.tail.contains(class));
        let advice = missing.map(|(_, library)| format!(". Add {library} to the program's class path"));
        ending.explain(&format!("its process {}{}", ending.how, advice.unwrap_or_default()))
    }

    async fn stop(&self) {
        self.kill().await;
    }
}
