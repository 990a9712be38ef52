//! Typed access to a JSON object of settings, with errors that name the file and the key.

use std::path::Path;

use heapwise::formats::Gguf;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::MAX_SIZE;
use crate::{Error, Result};

/// The settings of a `config.json` or a GGUF file, in which null means the same as absent. Each error
/// names the file and the key.
#[derive(Clone, Debug)]
pub struct Settings {
    file: String,
    /// The keys that lead here, each followed by a dot.
    prefix: String,
    values: Map<String, Value>,
}

impl Settings {
    pub(crate) fn new(file: impl ToString, mut values: Map<String, Value>) -> Self {
        values.values_mut().for_each(make_whole_numbers_integers);
        Self { file: file.to_string(), prefix: String::new(), values }
    }

    pub(crate) fn parse(file: &str, json: &str) -> Result<Self> {
        let values = serde_json::from_str(json).map_err(|error| Error::Setting {
            file: file.into(),
            name: "the text".into(),
            problem: format!("is not a JSON object: {error}"),
        })?;
        Ok(Self::new(file, values))
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        Ok(Self::new(path.display(), heapwise::formats::read_json(path)?))
    }

    /// Like [`read`](Self::read), but a file that is not there has no settings.
    pub(crate) fn read_optional(path: &Path) -> Result<Self> {
        if path.exists() { Self::read(path) } else { Ok(Self::new(path.display(), Map::new())) }
    }

    /// The metadata of a GGUF file whose keys start with `prefix`, under the rest of each key.
    pub(crate) fn of_gguf(path: &Path, gguf: &Gguf, prefix: &str) -> Result<Self> {
        let own = gguf.keys().filter_map(|key| Some((key, key.strip_prefix(prefix)?)));
        let read =
            |(key, rest): (_, &str)| Ok((rest.into(), gguf.metadata(key)?.unwrap_or_default()));
        let values = own.map(read).collect::<Result<_>>()?;
        Ok(Self { prefix: prefix.into(), ..Self::new(path.display(), values) })
    }

    pub(crate) fn file(&self) -> &str {
        &self.file
    }

    /// The same, with the values of a JSON object in place of its own.
    pub fn with(&self, changes: Value) -> Self {
        let mut changed = self.clone();
        if let Value::Object(changes) = changes {
            changed.values.extend(changes);
        }
        changed
    }

    /// The same, with those values where it has none. A `sliding_window` of null stays, as no window.
    pub fn with_defaults(&self, mut defaults: Value) -> Self {
        let is_given = |key: &str| match key {
            "sliding_window" => self.values.contains_key(key),
            _ => self.value(key).is_some(),
        };
        defaults.as_object_mut().into_iter().for_each(|own| own.retain(|key, _| !is_given(key)));
        self.with(defaults)
    }

    /// The same, less some keys.
    pub fn without(&self, keys: &[&str]) -> Self {
        self.with(keys.iter().map(|&key| (key, Value::Null)).collect())
    }

    /// A setting as it is.
    pub fn value(&self, key: &str) -> Option<&Value> {
        self.values.get(key).filter(|value| !value.is_null())
    }

    /// A setting, if it is there.
    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let typed = self.value(key).map(T::deserialize).transpose();
        typed.map_err(|error| self.error(key, format!("is malformed: {error}")))
    }

    /// A setting that must be there.
    pub fn require<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.error(key, "is missing"))
    }

    /// The length of an axis, which must be there, and be from 1 to 2^24.
    pub fn size(&self, key: &str) -> Result<usize> {
        self.size_up_to(key, MAX_SIZE)
    }

    /// The same with another limit.
    pub fn size_up_to(&self, key: &str, limit: usize) -> Result<usize> {
        match self.require(key)? {
            size if (1..=limit).contains(&size) => Ok(size),
            size => Err(self.error(key, format!("is {size}, but must be from 1 to {limit}"))),
        }
    }

    /// A number that must be above `least`, if it is there.
    pub fn above(&self, key: &str, least: f64) -> Result<Option<f64>> {
        match self.get::<f64>(key)? {
            Some(value) if value <= least => {
                Err(self.error(key, format!("is {value}, but must be above {least}")))
            }
            value => Ok(value),
        }
    }

    /// The same, which must be there.
    pub fn require_above(&self, key: &str, least: f64) -> Result<f64> {
        self.require::<f64>(key).and_then(|value| Ok(self.above(key, least)?.unwrap_or(value)))
    }

    /// A bool that is false unless it is there.
    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.get(key)?.unwrap_or(false))
    }

    /// A setting that may be one value or a list of them.
    pub fn list<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Vec<T>> {
        match self.value(key) {
            Some(Value::Array(_)) => self.require(key),
            _ => Ok(Vec::from_iter(self.get(key)?)),
        }
    }

    /// The settings under `key`, if there are any.
    pub fn object(&self, key: &str) -> Result<Option<Self>> {
        let values = self.get::<Map<_, _>>(key)?.filter(|values| !values.is_empty());
        let prefix = format!("{}{key}.", self.prefix);
        Ok(values.map(|values| Self { file: self.file.clone(), prefix, values }))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    /// Says what is wrong with the value of `key`.
    pub fn error(&self, key: &str, problem: impl Into<String>) -> Error {
        let name = format!("{}{key}", self.prefix);
        Error::Setting { file: self.file.clone(), name, problem: problem.into() }
    }

    /// Refuses the value of `key`, which asks for `feature`.
    pub fn unsupported(&self, key: &str, feature: &str) -> Error {
        let value = match self.value(key) {
            Some(Value::Array(_) | Value::Object(_)) | None => String::new(),
            Some(value) => format!("= {value} "),
        };
        self.error(key, format!("{value}asks for {feature}, which is not implemented"))
    }
}

/// A size that a script has computed may be saved as `8192.0`.
fn make_whole_numbers_integers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(make_whole_numbers_integers),
        Value::Object(fields) => fields.values_mut().for_each(make_whole_numbers_integers),
        _ => {
            if let Some(number) =
                value.as_f64().filter(|&number| f64::from(number as u32) == number)
            {
                *value = (number as u32).into();
            }
        }
    }
}
