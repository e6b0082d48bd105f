//! One SDK harness: its streams, and the instructions that are under way in it.
//!
//! All that the harness says about an instruction goes to that instruction's inbox, so whoever sent it handles its
//! data, its state and its response in one loop, with nothing shared. If the harness goes, every inbox closes.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::time::timeout;
use weirline_proto::fn_api::instruction_request::Request;
use weirline_proto::fn_api::{
    Elements, InstructionRequest, InstructionResponse, StateRequest, StateResponse, elements,
};

use crate::api::{Running, lock};

/// How long after its connection a harness's process gets to end too, which says why.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub(crate) enum Message {
    Response(InstructionResponse),
    Data(elements::Data),
    Timers(elements::Timers),
    State(Box<StateRequest>, UnboundedSender<StateResponse>),
    /// The harness logged an error in this transform.
    Blame(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Life {
    Starting,
    Connected,
    Gone,
}

/// What is sent to a harness before it has opened the stream waits here.
pub(crate) struct Outgoing<T> {
    sender: Mutex<Option<UnboundedSender<T>>>,
    receiver: Mutex<Option<UnboundedReceiver<T>>>,
}

impl<T> Outgoing<T> {
    fn new() -> Self {
        let (sender, receiver) = unbounded_channel();
        Self { sender: Mutex::new(Some(sender)), receiver: Mutex::new(Some(receiver)) }
    }

    /// A harness that has gone shows in the inbox, so sending never fails.
    pub fn send(&self, message: T) {
        lock(&self.sender).iter().zip([message]).for_each(|(sender, message)| drop(sender.send(message)));
    }

    /// A harness opens each stream once.
    pub fn open(&self) -> Option<UnboundedReceiver<T>> {
        lock(&self.receiver).take()
    }

    pub fn close(&self) {
        lock(&self.sender).take();
    }
}

pub(crate) struct Harness {
    pub id: String,
    pub control: Outgoing<InstructionRequest>,
    pub data: Outgoing<Elements>,
    /// Each data, state and logging stream holds a receiver while it is open. The last closes after the teardown.
    pub streams: watch::Sender<()>,
    is_process: bool,
    running: OnceLock<Box<dyn Running>>,
    life: watch::Sender<Life>,
    instructions: AtomicU64,
    inboxes: Mutex<HashMap<String, UnboundedSender<Message>>>,
}

impl Harness {
    pub fn new(id: String, is_process: bool) -> Self {
        Self {
            id,
            control: Outgoing::new(),
            data: Outgoing::new(),
            streams: watch::Sender::new(()),
            is_process,
            running: OnceLock::new(),
            life: watch::Sender::new(Life::Starting),
            instructions: AtomicU64::new(0),
            inboxes: Mutex::default(),
        }
    }

    /// Waits for a harness that has just been launched.
    pub async fn connect(&self, running: Box<dyn Running>) -> Result<(), String> {
        let running = self.running.get_or_init(|| running);
        let mut life = self.life.subscribe();
        tokio::select! {
            _ = life.wait_for(|life| *life != Life::Starting) => Ok(()),
            how = running.ended() => Err(format!("the SDK harness could not start: {how}")),
        }
    }

    pub fn is_alive(&self) -> bool {
        *self.life.borrow() != Life::Gone
    }

    pub fn set_connected(&self) {
        self.life.send_replace(Life::Connected);
    }

    pub fn set_gone(&self) {
        let mut inboxes = lock(&self.inboxes);
        self.life.send_replace(Life::Gone);
        inboxes.clear();
    }

    pub fn deliver(&self, instruction: &str, message: Message) -> bool {
        lock(&self.inboxes).get(instruction).is_some_and(|inbox| inbox.send(message).is_ok())
    }

    pub fn instruct(self: &Arc<Self>, request: Request) -> Instruction {
        let (sender, inbox) = unbounded_channel();
        let id = self.send(request, Some(sender));
        Instruction { harness: Arc::clone(self), ids: vec![id], inbox }
    }

    fn send(&self, request: Request, inbox: Option<UnboundedSender<Message>>) -> String {
        // A worker pool may host several harnesses in one process, which then share their caches.
        let id = format!("{}-{}", self.id, self.instructions.fetch_add(1, Ordering::Relaxed));
        let mut inboxes = lock(&self.inboxes);
        if let Some(inbox) = inbox.filter(|_| self.is_alive()) {
            inboxes.insert(id.clone(), inbox);
            self.control.send(InstructionRequest { instruction_id: id.clone(), request: Some(request) });
        }
        id
    }

    /// Why it has gone.
    pub async fn cause_of_death(&self) -> String {
        let ended = async { timeout(LAST_WORDS, self.running.get().filter(|_| self.is_process)?.ended()).await.ok() };
        match ended.await {
            Some(how) => format!("the SDK harness ended: {how}"),
            None => "the SDK harness closed its connection, or stopped answering".into(),
        }
    }

    /// The end of the control stream tells a harness to tear down and leave.
    pub async fn dismiss(&self) {
        let is_idle = *self.life.borrow() == Life::Connected && lock(&self.inboxes).is_empty();
        self.control.close();
        if is_idle {
            self.streams.closed().await;
        }
    }

    pub fn is_dismissed(&self) -> bool {
        lock(&self.control.sender).is_none()
    }

    pub async fn stop(&self) {
        self.control.close();
        self.data.close();
        if let Some(running) = self.running.get() {
            running.stop().await;
        }
    }
}

/// A request, and those that have been sent about it since.
pub(crate) struct Instruction {
    harness: Arc<Harness>,
    ids: Vec<String>,
    inbox: UnboundedReceiver<Message>,
}

impl Instruction {
    pub fn id(&self) -> &str {
        &self.ids[0]
    }

    /// Sends a request whose response comes to the same inbox.
    pub fn follow_up(&mut self, request: Request) {
        let inbox = lock(&self.harness.inboxes).get(self.id()).cloned();
        self.ids.push(self.harness.send(request, inbox));
    }

    /// `None` once the harness has gone. It may be cancelled.
    pub async fn receive(&mut self) -> Option<Message> {
        self.inbox.recv().await
    }
}

impl Drop for Instruction {
    fn drop(&mut self) {
        let mut inboxes = lock(&self.harness.inboxes);
        self.ids.iter().for_each(|id| drop(inboxes.remove(id)));
    }
}
