//! The top level of a pipeline file.

use crate::error::{Error, Result};
use crate::yaml::{Mapping, Node, Value};

const KEYS: &[&str] = &["pipeline", "options"];

/// The value of `pipeline`, once nothing beside it asks for what will not happen.
pub(crate) fn pipeline(root: &Node) -> Result<&Node> {
    let document = root.as_mapping().ok_or_else(|| root.expected("the file", "a mapping with the key `pipeline`"))?;
    document
        .refuse("providers", "is not supported; use only the built-in transforms")?
        .refuse("tests", "is not supported; move the tests to a file of their own, or use AssertEqual steps")?
        .refuse("transforms", "is not a top-level key; indent it under `pipeline`")?;
    // Any other key may be there to hold anchors.
    let stray = document.entries().find(|(key, entry)| !KEYS.contains(key) && !entry.node.has_anchor);
    if let Some((key, entry)) = stray {
        return Err(Error::unknown(entry.line, "top-level key", key, KEYS.iter().copied()));
    }
    check_options(document.nested("options")?)?;
    document.require("pipeline")
}

/// Takes only the options that say what Weirline does anyway.
fn check_options(options: Mapping) -> Result<()> {
    let is_combine = |node: &Node| matches!(&node.value, Value::Text(feature) if &**feature == "Combine");
    for (key, entry) in options.entries() {
        let reason = match key {
            "streaming" if !entry.node.boolean("`streaming`")? => continue,
            "streaming" => "is not supported, as pipelines run in batch; remove it",
            "yaml_experimental_features" if entry.node.one_or_many().iter().all(is_combine) => continue,
            "yaml_experimental_features" => "may name only `Combine`; remove the other features",
            _ => "is a pipeline option that Weirline does not read; remove it, and set up workers in the PipelineJob",
        };
        options.refuse(key, reason)?;
    }
    Ok(())
}
