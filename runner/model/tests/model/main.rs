//! The coders and the grouping, against Beam's own test data and against its documented behaviour.

#![allow(clippy::unwrap_used)]

mod coders;
mod driver;
mod grouping;
mod transcripts;
mod triggers;

/// The documents of a YAML file in the `apache_beam` package, or `None` if the package's folder is not known.
fn beam_documents<T: serde::de::DeserializeOwned>(path: &str) -> Option<Vec<T>> {
    let Some(folder) = std::env::var_os("WEIRLINE_BEAM_DIR") else {
        assert!(std::env::var_os("CI").is_none(), "set WEIRLINE_BEAM_DIR to the folder of the apache_beam package");
        eprintln!("skipped {path}: set WEIRLINE_BEAM_DIR to the folder of the apache_beam package");
        return None;
    };
    let text = std::fs::read_to_string(std::path::Path::new(&folder).join(path)).unwrap();
    // One transcript leaves out a space that YAML requires and Python's reader does not.
    Some(serde_saphyr::from_multiple(&text.replace("values:[", "values: [")).unwrap())
}
