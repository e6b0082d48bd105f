//! Typed access to the values in a stage's state, for the stages that read and write files.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use weirline_model::{KeyGroup, StageError, State};

pub(crate) fn parse<T: DeserializeOwned>(value: &Value) -> Result<T, StageError> {
    T::deserialize(value).map_err(StageError::damaged)
}

pub(crate) fn load<T: DeserializeOwned + Default>(state: &dyn State, group: KeyGroup) -> Result<T, StageError> {
    state.value(group).map_or_else(|| Ok(T::default()), parse)
}

pub(crate) fn store(state: &mut dyn State, group: KeyGroup, value: &impl Serialize) -> Result<(), StageError> {
    state.set_value(group, serde_json::to_value(value).map_err(|error| StageError::permanent(error.to_string()))?);
    Ok(())
}

pub(crate) fn file_error(error: weirline_files::Error) -> StageError {
    StageError { transient: error.transient, ..StageError::permanent(error.message) }
}
