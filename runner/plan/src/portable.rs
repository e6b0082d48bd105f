//! The steps of a pipeline that a Beam SDK built. Their collections hold elements as Beam encodes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weirline_model::coder::{Coder, WindowCoder};
use weirline_model::{Timestamp, WindowingStrategy};
use weirline_proto::fn_api::ProcessBundleDescriptor;
use weirline_proto::pipeline::ArtifactInformation;

/// The only field of an encoded collection. It is `Binary`, and holds a whole windowed value: the timestamp, the
/// windows, the pane, and then the element.
pub const ENCODED_FIELD: &str = "windowed_value";

#[derive(Clone, Debug, PartialEq)]
pub struct Encoding {
    pub element: Coder,
    pub window: WindowCoder,
    pub strategy: WindowingStrategy,
    pub bounded: bool,
}

#[derive(Clone, Debug)]
pub enum Portable {
    Impulse,
    /// One output of a TestStream, since each has its own watermark. All list the same number of events.
    TestStream(Vec<TestEvent>),
    /// Its input's element is a `Kv`, and its output's is a `Kv` of the same key and an `Iterable` of the same value.
    GroupByKey {
        /// For [`weirline_model::Merging::Custom`]. In the global window, it takes a `Kv` of a length-prefixed nonce
        /// and an `Iterable` of windows, and its one sink gives what Beam's `merge_windows` does.
        merge_windows: Option<Arc<SdkStage>>,
    },
    /// Spreads its input over all threads, and lets it go on only once a checkpoint holds it.
    Reshuffle,
    /// The same for a `Kv`, but the elements of a key stay together and in order.
    ReshuffleByKey,
    /// The step's first input is the main one, and the others are the stage's side inputs, in order.
    Sdk(Arc<SdkStage>),
    /// From native rows to elements that are each the bytes of one row, in Beam's row coder.
    ToSdk,
    /// The reverse.
    FromSdk,
    /// From records in [`crate::KafkaFormat::Record`] to elements.
    FromKafka(KafkaElements),
    /// The reverse.
    ToKafka(KafkaElements),
}

/// What Kafka's records are to an SDK.
#[derive(Clone, Debug)]
pub enum KafkaElements {
    Pairs {
        key: KafkaPart,
        value: KafkaPart,
    },
    /// Length-prefixed, in Beam's row coder.
    Rows(arrow::datatypes::Fields),
}

#[derive(Clone, Copy, Debug)]
pub struct KafkaPart {
    pub serde: KafkaSerde,
    /// Whether its coder is Beam's nullable one.
    pub is_nullable: bool,
}

/// A serializer of Kafka's Java client, or its deserializer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KafkaSerde {
    Bytes,
    String,
    Long,
    Integer,
}

#[derive(Clone, Debug)]
pub enum TestEvent {
    /// Each is encoded as the output's element is.
    Elements(Vec<(Timestamp, Vec<u8>)>),
    Watermark(Timestamp),
    /// An advance, in milliseconds.
    ProcessingTime(i64),
    /// An event of another output of the same TestStream.
    Elsewhere,
}

/// Transforms that are fused into one bundle processor.
#[derive(Debug)]
pub struct SdkStage {
    pub environment: Arc<Environment>,
    /// Its id is unique in the job. The endpoints in it, and in its source's and sinks' ports, are not filled in.
    pub descriptor: ProcessBundleDescriptor,
    /// The id of the transform that takes the main input.
    pub source: String,
    /// The id of the transform that gives each of the step's outputs.
    pub sinks: Vec<String>,
    pub side_inputs: Vec<SideInput>,
    pub kind: StageKind,
    /// Whether it is plain and has no side inputs, and the values of each group in its input may be left in state.
    pub reads_state_backed_iterables: bool,
    /// Only a stateful one does.
    pub requires_time_sorted_input: bool,
    /// The user's name for each transform, by its id. A failure is put down to one of these.
    pub step_names: BTreeMap<String, String>,
    /// How many bundles of this stage one worker may run at a time.
    pub max_active_bundles: Option<usize>,
}

/// Only the transform that takes a stage's main input can be stateful or splittable.
#[derive(Debug)]
pub enum StageKind {
    Plain,
    /// The main input's element is a `Kv`. Timers are encoded with its key and window coders.
    Stateful {
        transform: String,
        timer_families: Vec<TimerFamily>,
    },
    /// The main input holds sized restrictions, and residuals are encoded as it is.
    Splittable,
}

#[derive(Debug)]
pub struct TimerFamily {
    pub id: String,
    pub domain: TimeDomain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TimeDomain {
    Event,
    Processing,
    /// The runner sets this timer itself, for each key and window.
    WindowExpiration,
}

/// A multimap side input's element is a `Kv`.
#[derive(Debug)]
pub struct SideInput {
    pub transform: String,
    pub id: String,
}

/// Where transforms run. Environments that differ only in resource hints are one, and share their harnesses.
#[derive(Debug, PartialEq)]
pub struct Environment {
    pub id: String,
    pub kind: EnvironmentKind,
    pub capabilities: Vec<String>,
    pub dependencies: Vec<ArtifactInformation>,
}

#[derive(Debug, PartialEq)]
pub enum EnvironmentKind {
    /// A worker pool, which is how a LOOPBACK environment arrives.
    External {
        endpoint: String,
        parameters: BTreeMap<String, String>,
    },
    Process {
        command: String,
        variables: BTreeMap<String, String>,
    },
    /// A container image, or Beam's `default`.
    Image(Option<String>),
}

/// What a step asks of a worker, through Beam's resource hints.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    MemoryBytes(u64),
    Cpus(u64),
    Accelerator(String),
}
