//! Kafka clients. No other crate knows librdkafka, and this one knows nothing of stages or Arrow.

mod client;
mod read;
mod settings;
mod write;

pub use client::Problem;
pub use read::{Cursor, Message, Partition, Position, Reader, Start, Subscription, View};
pub use settings::{Role, Settings};
pub use write::{Destination, Identity, Publisher, Record, Sender, Shard, pack_header};
