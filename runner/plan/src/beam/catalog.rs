//! A pipeline's collections, windowing strategies and coders, to which the passes add.
//!
//! A collection keeps the coder that its SDK gave it, which Java needs for schemas. The coder of its bytes, wherever
//! the runner sees them, is its [`Wire`].

use std::collections::{BTreeMap, HashMap};

use prost::Message;
use weirline_model::coder::{Coder, WindowCoder};
use weirline_proto::pipeline::{self, Components, FunctionSpec, PCollection, WindowingStrategy, is_bounded};
use weirline_proto::urns::coder as urn;

use super::flow::fresh;
use super::malformed;
use crate::error::Result;

/// Ends the descent into a coder that contains itself.
const MAX_CODER_DEPTH: usize = 100;

pub struct Catalog {
    collections: BTreeMap<String, PCollection>,
    strategies: BTreeMap<String, WindowingStrategy>,
    coders: BTreeMap<String, pipeline::Coder>,
    /// One id for each serialized coder, so that equal wire coders have equal ids.
    ids: HashMap<Vec<u8>, String>,
    wires: HashMap<String, (String, Coder)>,
}

/// The ids of the coders of a collection's bytes, and what the runner makes of them.
#[derive(PartialEq)]
pub struct Wire {
    pub element_id: String,
    pub element: Coder,
    pub window_id: String,
    pub window: WindowCoder,
}

impl Catalog {
    pub fn new(components: &Components) -> Self {
        Self {
            collections: components.pcollections.clone(),
            strategies: components
                .windowing_strategies
                .iter()
                .map(|(id, given)| (id.clone(), as_meant(given, components)))
                .collect(),
            coders: components.coders.clone(),
            ids: components.coders.iter().map(|(id, coder)| (coder.encode_to_vec(), id.clone())).collect(),
            wires: HashMap::new(),
        }
    }

    pub fn collection(&self, id: &str) -> Result<&PCollection> {
        find(&self.collections, "collection", id)
    }

    pub fn coder(&self, id: &str) -> Result<&pipeline::Coder> {
        find(&self.coders, "coder", id)
    }

    pub fn strategy_of(&self, collection: &str) -> Result<&WindowingStrategy> {
        find(&self.strategies, "windowing strategy", &self.collection(collection)?.windowing_strategy_id)
    }

    /// The ids of the key and value coders of a collection of pairs.
    pub fn key_and_value(&self, collection: &str) -> Result<Option<(String, String)>> {
        Ok(match parts(self.coder(&self.collection(collection)?.coder_id)?) {
            (urn::KV, [key, value]) => Some((key.clone(), value.clone())),
            _ => None,
        })
    }

    pub fn add_strategy(&mut self, strategy: WindowingStrategy) -> String {
        let id = fresh(&format!("strategy {}", self.strategies.len()), |id| self.strategies.contains_key(id));
        self.strategies.insert(id.clone(), strategy);
        id
    }

    pub fn add_collection(&mut self, collection: PCollection) -> String {
        let id = fresh(&format!("collection {}", self.collections.len()), |id| self.collections.contains_key(id));
        self.collections.insert(id.clone(), PCollection { unique_name: id.clone(), ..collection });
        id
    }

    /// Adds a collection that is windowed and bounded as `like` is.
    pub fn derive(&mut self, like: &str, coder_id: String) -> Result<String> {
        Ok(self.add_collection(PCollection { coder_id, ..self.collection(like)?.clone() }))
    }

    pub fn retype(&mut self, collection: &str, coder_id: String) -> Result<()> {
        let retyped = PCollection { coder_id, ..self.collection(collection)?.clone() };
        self.collections.insert(collection.to_owned(), retyped);
        Ok(())
    }

    pub fn is_bounded(&self, collection: &str) -> Result<bool> {
        Ok(self.collection(collection)?.is_bounded() != is_bounded::Enum::Unbounded)
    }

    pub fn mark_unbounded(&mut self, collection: &str) -> Result<()> {
        let is_bounded = is_bounded::Enum::Unbounded.into();
        let marked = PCollection { is_bounded, ..self.collection(collection)?.clone() };
        self.collections.insert(collection.to_owned(), marked);
        Ok(())
    }

    /// The id of a standard coder with these components.
    pub fn standard(&mut self, urn: &str, components: &[&str]) -> String {
        self.intern(pipeline::Coder {
            spec: Some(FunctionSpec { urn: urn.to_owned(), payload: Vec::new() }),
            component_coder_ids: components.iter().map(|&id| id.to_owned()).collect(),
        })
    }

    /// The id of the coder of a key with all its values.
    pub fn grouped(&mut self, key: &str, value: &str) -> String {
        let values = self.standard(urn::ITERABLE, &[value]);
        self.standard(urn::KV, &[key, &values])
    }

    fn intern(&mut self, coder: pipeline::Coder) -> String {
        let id = self.ids.entry(coder.encode_to_vec()).or_insert_with(|| {
            let id = fresh(&format!("coder {}", self.coders.len()), |id| self.coders.contains_key(id));
            self.coders.insert(id.clone(), coder);
            id
        });
        id.clone()
    }

    pub fn wire(&mut self, collection: &str) -> Result<Wire> {
        let (element_id, element) = self.wire_coder(&self.collection(collection)?.coder_id.clone())?;
        let (window_id, window) = self.wire_window(&self.strategy_of(collection)?.window_coder_id.clone())?;
        Ok(Wire { element_id, element, window_id, window })
    }

    /// A coder of the same values, in which all that the runner cannot read has a length before it.
    pub fn wire_coder(&mut self, id: &str) -> Result<(String, Coder)> {
        self.wire_coder_at(id, 0)
    }

    fn wire_coder_at(&mut self, id: &str, depth: usize) -> Result<(String, Coder)> {
        if let Some(wire) = self.wires.get(id) {
            return Ok(wire.clone());
        }
        if depth > MAX_CODER_DEPTH {
            return Err(malformed(format_args!("coder `{id}` is nested more than {MAX_CODER_DEPTH} deep")));
        }
        let coder = self.coder(id)?.clone();
        let (name, components) = parts(&coder);
        let mut ids = Vec::new();
        let mut inner = |id: &str| {
            let (id, coder) = self.wire_coder_at(id, depth + 1)?;
            ids.push(id);
            Result::<_>::Ok(Box::new(coder))
        };
        let known = match (name, components) {
            (urn::BYTES | urn::STRING, []) => Some(Coder::LengthPrefixed),
            (urn::BOOL, []) => Some(Coder::Bool),
            (urn::VARINT, []) => Some(Coder::VarInt),
            (urn::DOUBLE, []) => Some(Coder::Double),
            (urn::GLOBAL_WINDOW, []) => Some(Coder::Window(WindowCoder::Global)),
            (urn::INTERVAL_WINDOW, []) => Some(Coder::Window(WindowCoder::Interval)),
            (urn::KV, [key, value]) => Some(Coder::Kv(inner(key)?, inner(value)?)),
            (urn::ITERABLE, [item]) => Some(Coder::Iterable(inner(item)?)),
            (urn::NULLABLE, [value]) => Some(Coder::Nullable(inner(value)?)),
            (urn::SHARDED_KEY, [key]) => Some(Coder::ShardedKey(inner(key)?)),
            (urn::CUSTOM_WINDOW, [_]) => return self.wire_window(id).map(|(id, window)| (id, Coder::Window(window))),
            // This hides a `windowed_value` too, which an SDK would take for the element's own windowing.
            _ => None,
        };
        let wire = match known {
            Some(known) => (self.intern(pipeline::Coder { component_coder_ids: ids, ..coder }), known),
            None => (self.length_prefixed(id)?, Coder::LengthPrefixed),
        };
        self.wires.insert(id.to_owned(), wire.clone());
        Ok(wire)
    }

    fn length_prefixed(&mut self, id: &str) -> Result<String> {
        let inner = match parts(self.coder(id)?) {
            (urn::LENGTH_PREFIX, [inner]) => inner,
            _ => id,
        };
        let inner = self.intern(self.coder(inner)?.clone());
        Ok(self.standard(urn::LENGTH_PREFIX, &[&inner]))
    }

    fn wire_window(&mut self, id: &str) -> Result<(String, WindowCoder)> {
        let opaque = match parts(self.coder(id)?) {
            (urn::GLOBAL_WINDOW, []) => return Ok((self.standard(urn::GLOBAL_WINDOW, &[]), WindowCoder::Global)),
            (urn::INTERVAL_WINDOW, []) => return Ok((self.standard(urn::INTERVAL_WINDOW, &[]), WindowCoder::Interval)),
            (urn::CUSTOM_WINDOW, [inner]) => inner.clone(),
            _ => id.to_owned(),
        };
        let prefixed = self.length_prefixed(&opaque)?;
        Ok((self.standard(urn::CUSTOM_WINDOW, &[&prefixed]), WindowCoder::Custom))
    }
}

fn parts(coder: &pipeline::Coder) -> (&str, &[String]) {
    (urn_of(&coder.spec), &coder.component_coder_ids)
}

/// Python always asks for an empty pane when a window closes, but its own runners emit none and its users expect none.
fn as_meant(strategy: &WindowingStrategy, components: &Components) -> WindowingStrategy {
    let capabilities =
        components.environments.get(&strategy.environment_id).into_iter().flat_map(|sdk| &sdk.capabilities);
    let mut strategy = strategy.clone();
    if capabilities.filter_map(|urn| urn.strip_prefix("beam:version:sdk_base:")).any(|base| base.contains("python")) {
        strategy.set_closing_behavior(pipeline::closing_behavior::Enum::EmitIfNonempty);
    }
    strategy
}

pub fn urn_of(spec: &Option<FunctionSpec>) -> &str {
    spec.as_ref().map_or("", |spec| &spec.urn)
}

pub fn payload_of(spec: &Option<FunctionSpec>) -> &[u8] {
    spec.as_ref().map_or(&[], |spec| &spec.payload)
}

pub fn find<'a, T>(all: &'a BTreeMap<String, T>, kind: &str, id: &str) -> Result<&'a T> {
    all.get(id).ok_or_else(|| malformed(format_args!("it lacks the {kind} `{id}`")))
}
