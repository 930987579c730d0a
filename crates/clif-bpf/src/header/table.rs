//! The forms that many keys of the header share.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::de::{Deserialize, Deserializer, Error};
use toml::Spanned;

/// A key or a string, with its place in the header.
pub type Word = Spanned<String>;

/// A table whose keys the user chooses, in the order of the file.
pub struct Table<T>(Vec<(Word, T)>);

impl<T> Table<T> {
    pub fn iter(&self) -> impl Iterator<Item = &(Word, T)> {
        self.0.iter()
    }

    pub fn keys(&self) -> impl Iterator<Item = &Word> {
        self.0.iter().map(|(key, _)| key)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(|(_, value)| value)
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        self.0
            .iter()
            .find(|(key, _)| key.get_ref() == name)
            .map(|(_, value)| value)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn by_name(&self) -> BTreeMap<&str, &T> {
        self.0
            .iter()
            .map(|(key, value)| (key.get_ref().as_str(), value))
            .collect()
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Table<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut entries = Vec::from_iter(BTreeMap::<Word, T>::deserialize(deserializer)?);
        entries.sort_by_key(|(key, _)| key.span().start);
        Ok(Self(entries))
    }
}

/// A string that stands for a `T`.
#[derive(Default)]
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map(Self)
            .map_err(D::Error::custom)
    }
}
