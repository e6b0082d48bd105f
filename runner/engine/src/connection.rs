//! Gives timely a connection that the caller has made and authenticated.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::sync::{Arc, Mutex, PoisonError};

use timely::communication::allocator::zero_copy::stream::Stream;
use tokio::sync::mpsc::UnboundedSender;

use crate::Event;

/// Two blocking streams to one peer. They are separate because a TLS stream cannot be read and written at once.
pub struct Connection {
    pub reader: Box<dyn Read + Send>,
    pub writer: Box<dyn Write + Send>,
}

impl Connection {
    pub(crate) fn into_stream(self, peer: usize, events: UnboundedSender<Event>) -> PeerStream {
        PeerStream {
            reader: Arc::new(Mutex::new(self.reader)),
            writer: Arc::new(Mutex::new(self.writer)),
            peer,
            events,
        }
    }
}

#[derive(Clone)]
pub(crate) struct PeerStream {
    reader: Arc<Mutex<Box<dyn Read + Send>>>,
    writer: Arc<Mutex<Box<dyn Write + Send>>>,
    peer: usize,
    events: UnboundedSender<Event>,
}

impl PeerStream {
    /// timely answers an error by panicking on every thread, which would look like a crash of this worker. So an error
    /// is reported, and timely is left waiting until the process is ended.
    fn or_wait<T>(&self, result: io::Result<T>) -> io::Result<T> {
        let error = match result {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let _ = self.events.send(Event::PeerLost { peer: self.peer, error });
        loop {
            std::thread::park();
        }
    }
}

impl Read for PeerStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut reader = self.reader.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            match reader.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(0) => return self.or_wait(Err(io::ErrorKind::UnexpectedEof.into())),
                result => return self.or_wait(result),
            }
        }
    }
}

impl Write for PeerStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.writer.lock().unwrap_or_else(PoisonError::into_inner).write_all(bytes);
        self.or_wait(written.map(|()| bytes.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.or_wait(self.writer.lock().unwrap_or_else(PoisonError::into_inner).flush())
    }
}

/// The streams are already blocking, and close with the process.
impl Stream for PeerStream {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(self.clone())
    }

    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        Ok(())
    }
}
