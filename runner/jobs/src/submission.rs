//! What a program submitted.

use serde::{Deserialize, Serialize};
use weirline_proto::pipeline::{ArtifactInformation, Pipeline};

/// This is a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Submission {
    /// Once its artifacts are staged, each is a file whose path is its name in the [`crate::ArtifactStore`].
    #[serde(with = "encoded")]
    pub pipeline: Pipeline,
    #[serde(with = "encoded")]
    pub options: prost_types::Struct,
}

impl Submission {
    pub(crate) fn artifacts(&self) -> impl Iterator<Item = &ArtifactInformation> {
        let environments = self.pipeline.components.iter().flat_map(|components| components.environments.values());
        environments.flat_map(|environment| &environment.dependencies)
    }
}

/// A protobuf message, in base64.
mod encoded {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use prost::Message;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(message: &impl Message, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(message.encode_to_vec()))
    }

    pub fn deserialize<'de, M: Message + Default, D: Deserializer<'de>>(deserializer: D) -> Result<M, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)?;
        M::decode(bytes.as_slice()).map_err(D::Error::custom)
    }
}
