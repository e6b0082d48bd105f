//! The top level of a pipeline file.

use weirline_control::Mode;

use crate::error::{Error, Result};
use crate::yaml::{Mapping, Node, Value};

const KEYS: &[&str] = &["pipeline", "options", "providers"];
/// Beam's experimental features, which are always on.
pub(crate) const FEATURES: [&str; 3] = ["Combine", "ML", "javascript"];

/// The transforms that the file's `providers` add.
#[derive(Clone, Debug, Default)]
pub(crate) struct Providers {
    pub written: Option<Node>,
    types: Vec<String>,
    /// Whether some are listed in another file, which only the SDK reads.
    is_open: bool,
}

impl Providers {
    pub fn parse(root: &Node) -> Result<Self> {
        let Some(written) = root.as_mapping().and_then(|document| document.get("providers")) else {
            return Ok(Self::default());
        };
        let mut providers = Self { written: Some(written.clone()), ..Self::default() };
        for provider in written.list("`providers`")? {
            let provider = provider.mapping("a provider")?;
            match provider.get("transforms").and_then(Node::as_mapping) {
                Some(transforms) => providers.types.extend(transforms.entries().map(|(name, _)| name.to_owned())),
                None => providers.is_open = true,
            }
        }
        Ok(providers)
    }

    pub fn may_give(&self, type_name: &str, is_native: bool) -> bool {
        self.types.iter().any(|given| given == type_name) || (self.is_open && !is_native)
    }
}

/// The value of `pipeline`, once nothing beside it asks for what will not happen.
pub(crate) fn pipeline(root: &Node, mode: Mode) -> Result<&Node> {
    let document = root.as_mapping().ok_or_else(|| root.expected("the file", "a mapping with the key `pipeline`"))?;
    document
        .refuse("tests", "is not supported; move the tests to a file of their own, or use AssertEqual steps")?
        .refuse("transforms", "is not a top-level key; indent it under `pipeline`")?;
    // Any other key may be there to hold anchors.
    let stray = document.entries().find(|(key, entry)| !KEYS.contains(key) && !entry.node.has_anchor);
    if let Some((key, entry)) = stray {
        return Err(Error::unknown(entry.line, "top-level key", key, KEYS.iter().copied()));
    }
    check_options(document.nested("options")?, mode)?;
    document.require("pipeline")
}

/// Takes only the options that say what Weirline does anyway.
fn check_options(options: Mapping, mode: Mode) -> Result<()> {
    let is_known = |node: &Node| matches!(&node.value, Value::Text(feature) if FEATURES.contains(&&**feature));
    for (key, entry) in options.entries() {
        let reason = match key {
            "streaming" if entry.node.boolean("`streaming`")? == (mode == Mode::Streaming) => continue,
            "streaming" => {
                "differs from the job's mode, which `mode: Streaming` or `--streaming` sets; make them agree"
            }
            "yaml_experimental_features" if entry.node.one_or_many().iter().all(is_known) => continue,
            "yaml_experimental_features" => "may name only `Combine`, `ML` and `javascript`; remove the other features",
            _ => "is a pipeline option that Weirline does not read; remove it, and set up workers in the PipelineJob",
        };
        options.refuse(key, reason)?;
    }
    Ok(())
}
