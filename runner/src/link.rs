//! A two-way channel of messages, within a process or over a stream.
//!
//! A link ends when the other side closes it, dies or freezes; the three look alike. Over a stream, messages are lines
//! of JSON, and empty lines are heartbeats.

use std::time::Duration;

use futures::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// Silence is counted in missed beats and not by the clock, so that a pause of this process does not condemn its peer.
const MISSED_BEATS: u32 = 10;
/// The longest message lists a job's input files.
const MAX_LINE_BYTES: usize = 1 << 30;

pub struct Link<Out, In> {
    pub sender: UnboundedSender<Out>,
    pub receiver: UnboundedReceiver<In>,
}

impl<Out, In> Link<Out, In> {
    pub fn pair() -> (Self, Link<In, Out>) {
        let ((to_far, from_near), (to_near, from_far)) = (unbounded_channel(), unbounded_channel());
        (Self { sender: to_far, receiver: from_far }, Link { sender: to_near, receiver: from_near })
    }

    /// A link that has ended shows when receiving, so sending never fails.
    pub fn send(&self, message: Out) {
        let _ = self.sender.send(message);
    }

    pub async fn receive(&mut self) -> Option<In> {
        self.receiver.recv().await
    }
}

impl<Out: Serialize + Send + 'static, In: DeserializeOwned + Send + 'static> Link<Out, In> {
    pub fn over(
        reader: impl AsyncRead + Send + Unpin + 'static,
        writer: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        let (near, far) = Self::pair();
        tokio::spawn(async {
            if let Err(error) = write_lines(far.receiver, writer).await {
                tracing::debug!("a link cannot be written: {error:#}");
            }
        });
        tokio::spawn(async {
            if let Err(error) = read_lines(reader, far.sender).await {
                tracing::warn!("a link ended: {error:#}");
            }
        });
        near
    }
}

async fn write_lines<T: Serialize>(
    mut messages: UnboundedReceiver<T>,
    mut writer: impl AsyncWrite + Unpin,
) -> anyhow::Result<()> {
    loop {
        let mut line = match timeout(HEARTBEAT, messages.recv()).await {
            Ok(Some(message)) => serde_json::to_vec(&message)?,
            Ok(None) => return Ok(timeout(HEARTBEAT, writer.shutdown()).await??),
            Err(_) => Vec::new(),
        };
        line.push(b'\n');
        let write = async {
            writer.write_all(&line).await?;
            writer.flush().await
        };
        timeout(HEARTBEAT * MISSED_BEATS, write).await??;
    }
}

async fn read_lines<T: DeserializeOwned>(
    reader: impl AsyncRead + Unpin,
    messages: UnboundedSender<T>,
) -> anyhow::Result<()> {
    let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
    let mut missed = 0;
    while !messages.is_closed() {
        match timeout(HEARTBEAT, lines.next()).await {
            Ok(Some(line)) => {
                missed = 0;
                if let Some(message) = Some(line?).filter(|line| !line.is_empty()) {
                    let _ = messages.send(serde_json::from_str(&message)?);
                }
            }
            Ok(None) => break,
            Err(_) => missed += 1,
        }
        anyhow::ensure!(missed < MISSED_BEATS, "no heartbeat for {:?}", HEARTBEAT * MISSED_BEATS);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::io::{DuplexStream, duplex, split};

    use super::*;

    fn link(stream: DuplexStream) -> Link<String, String> {
        let (reader, writer) = split(stream);
        Link::over(reader, writer)
    }

    #[tokio::test]
    async fn a_message_stays_whole_and_the_link_ends_with_its_peer() {
        let (near, far) = duplex(16);
        let (near, mut far) = (link(near), link(far));
        near.send("two\nlines, longer than the stream's buffer".into());
        drop(near);
        assert_eq!(far.receive().await.unwrap(), "two\nlines, longer than the stream's buffer");
        assert_eq!(far.receive().await, None);
    }
}
