//! What `--set` and `--fill` put in maps and data before a run.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cranelift_bpf::{CompiledModule, DataKind, Endianness, Map, MapType};
use serde::Deserialize;
use serde_json::{Value, json};

use super::maps::{self, Entry, Shape};
use super::value::{self, Format};

/// What `--json` prints beside `data` and `maps`. Its output can be given back as it is.
const RESULTS: [&str; 11] = [
    "packets",
    "verdicts",
    "lines",
    "records",
    "results",
    "trapped",
    "printed",
    "line",
    "path",
    "path_is_cut",
    "instructions",
];

pub struct Fill<'a> {
    module: &'a CompiledModule,
    endianness: Endianness,
    maps: Vec<Map>,
    variables: Vec<(String, Value)>,
    /// Each with its map's index, and where it was asked for.
    entries: Vec<(usize, Entry, String)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `key` and `value`")]
struct WrittenEntry {
    key: Option<Value>,
    cpu: Option<usize>,
    value: Value,
}

impl<'a> Fill<'a> {
    pub fn new(module: &'a CompiledModule, endianness: Endianness) -> Self {
        Self {
            module,
            endianness,
            maps: module.maps(),
            variables: Vec::new(),
            entries: Vec::new(),
        }
    }

    /// `NAME=VALUE`, `NAME.PATH=VALUE` or `MAP[KEY]=VALUE`.
    pub fn add_assignment(&mut self, text: &str) -> Result<()> {
        let (name, rest) = text.split_at(text.find(['[', '=']).unwrap_or(text.len()));
        if let Ok(map) = self.map_index(name.trim()) {
            // A key may hold `]=` too.
            let mut splits = rest.match_indices('=').filter_map(|(at, _)| {
                let key = rest[..at].trim_end().strip_prefix('[')?.strip_suffix(']')?;
                Some((key, &rest[at + 1..]))
            });
            let first = splits.clone().next();
            let split = splits.find(|(key, _)| value::parse(key).is_ok()).or(first);
            let (key, value) = split.context("write an entry as MAP[KEY]=VALUE")?;
            let entry = WrittenEntry {
                key: (!key.is_empty()).then(|| value::parse(key)).transpose()?,
                cpu: None,
                value: value::parse(value)?,
            };
            return self.add_entry(map, entry, format!("--set {text}"));
        }
        let (place, value) =
            (text.split_once('=')).context("write NAME=VALUE or MAP[KEY]=VALUE")?;
        self.add_variable(place.trim(), value::parse(value)?)
    }

    /// TOML, or JSON.
    pub fn add_file(&mut self, path: &Path) -> Result<()> {
        let bytes = std::fs::read(path)?;
        crate::read::refuse_utf16(&bytes).map_err(anyhow::Error::msg)?;
        let text = str::from_utf8(&bytes).context("this is not UTF-8 text")?;
        let text = text.trim_start_matches('\u{feff}');
        // No TOML document starts with a brace.
        let is_json =
            text.trim_start().starts_with('{') || path.extension() == Some("json".as_ref());
        let document: serde_json::Map<_, _> = match is_json {
            true => serde_json::from_str(text)?,
            false => toml::from_str(text)?,
        };
        ensure!(!document.is_empty(), "it has no `data` and no `maps`");
        for (section, items) in document {
            match (&*section, items) {
                ("data", Value::Object(variables)) => {
                    for (name, value) in variables {
                        (self.add_variable(&name, value))
                            .with_context(|| format!("data.{name}"))?;
                    }
                }
                ("maps", Value::Object(maps)) => {
                    for (name, entries) in maps {
                        (self.add_map(&name, entries, path))
                            .with_context(|| format!("maps.{name}"))?;
                    }
                }
                _ if RESULTS.contains(&&*section) => {}
                _ => bail!("expected the tables `data` and `maps`, and found `{section}`"),
            }
        }
        Ok(())
    }

    fn add_map(&mut self, name: &str, entries: Value, path: &Path) -> Result<()> {
        let map = self.map_index(name)?;
        let entries: Vec<_> = match entries {
            Value::Object(table) => (table.into_iter())
                .map(|(key, value)| (format!("key `{key}`"), json!({"key": key, "value": value})))
                .collect(),
            Value::Array(list) => ((1..).map(|number| format!("entry {number}")))
                .zip(list)
                .collect(),
            _ => bail!("expected a table or a list of entries"),
        };
        for (label, entry) in entries {
            let origin = format!("{}: maps.{name}: {label}", path.display());
            let add = || {
                ensure!(entry.is_object(), "expected a table with `key` and `value`");
                self.add_entry(map, serde_json::from_value(entry)?, origin)
            };
            add().context(label)?;
        }
        Ok(())
    }

    fn map_index(&self, name: &str) -> Result<usize> {
        let is_it = |map: &Map| map.name == name && map.contents.is_none();
        (self.maps.iter().position(is_it)).with_context(|| self.unknown("map", name))
    }

    fn unknown(&self, kind: &str, name: &str) -> String {
        let names = self.maps.iter().flat_map(|map| match map.contents {
            Some(_) => Vec::from_iter(map.variables.iter().map(|(name, _)| name.clone())),
            None => vec![format!("{}[]", map.name)],
        });
        match Vec::from_iter(names).join(", ") {
            names if names.is_empty() => format!("there is no {kind} `{name}`"),
            names => format!("there is no {kind} `{name}` among {names}"),
        }
    }

    fn add_entry(&mut self, index: usize, written: WrittenEntry, origin: String) -> Result<()> {
        let Map {
            name, definition, ..
        } = &self.maps[index];
        let shape = maps::shape(&self.maps[index]);
        let has_keys = match shape {
            Some(Shape::Keyed | Shape::PerCpu) => true,
            Some(Shape::Queue) => false,
            _ if definition.map_type == MapType::BloomFilter => false,
            _ => bail!(
                "a map of the type {:?} cannot be filled",
                definition.map_type
            ),
        };
        ensure!(
            written.cpu.is_none() || shape == Some(Shape::PerCpu),
            "`{name}` is not a per-CPU map"
        );
        let [keys, values] = Format::of(self.module, name, self.endianness);
        let mut entry = Entry {
            key: vec![0; definition.key_size as usize],
            cpu: written.cpu,
            value: vec![0; definition.value_size as usize],
        };
        match (&written.key, has_keys) {
            (Some(key), true) => keys.write(key, &mut entry.key).context("in the key")?,
            (None, false) => {}
            (None, true) => bail!("an entry of `{name}` needs a key"),
            (Some(_), false) => bail!("`{name}` has no keys"),
        }
        values.write(&written.value, &mut entry.value)?;
        if maps::is_array(&self.maps[index]) {
            let count = definition.max_entries;
            let is_inside = keys.number(&entry.key) < Some(count.into());
            ensure!(is_inside, "`{name}` has only {count} entries");
        }
        self.entries.push((index, entry, origin));
        Ok(())
    }

    /// `place` is a variable, or a path within one.
    fn add_variable(&mut self, place: &str, value: Value) -> Result<()> {
        // A variable's own name may hold dots.
        let ends = place.match_indices(['.', '[']).map(|(at, _)| at);
        let found = ends.chain([place.len()]).rev().find_map(|end| {
            self.maps.iter().enumerate().find_map(|(index, map)| {
                let variable = map.variables.iter().find(|it| it.0 == place[..end]);
                variable.map(|variable| (index, variable.clone()))
            })
        });
        let name = found.as_ref().map_or(place, |(_, (name, _))| name);
        let kind = self.module.declaration(name).and_then(|it| it.kind);
        ensure!(
            kind != Some(DataKind::Const),
            "`{name}` is constant, and its value may be in the code: make it `config`"
        );
        let (map, (name, range)) = found.with_context(|| match kind {
            Some(_) => format!("the code does not use `{place}`, so it was left out"),
            None => self.unknown("variable", place),
        })?;
        let value = match place[name.len()..].trim_start_matches('.') {
            "" => value,
            path => json!({ path: value }),
        };
        let [_, format] = Format::of(self.module, &name, self.endianness);
        if let Some(contents) = &mut self.maps[map].contents {
            format.write(&value, &mut contents[range])?;
        }
        self.variables.push((name, value));
        Ok(())
    }

    /// The data sections, with their new contents, and of each the variables that were set.
    #[cfg(target_os = "linux")]
    pub fn sections(&self) -> impl Iterator<Item = (&Map, Vec<(&str, &[u8])>)> {
        self.maps.iter().filter_map(|map| {
            let contents = map.contents.as_ref()?;
            let set: Vec<_> = (map.variables.iter())
                .filter(|(name, _)| self.variables.iter().any(|set| set.0 == *name))
                .map(|(name, range)| (name.as_str(), &contents[range.clone()]))
                .collect();
            (!set.is_empty()).then_some((map, set))
        })
    }

    /// Sets the variables of an instance. The addresses in them stay as the instance made them.
    pub fn set_variables(&self, instance: &mut cranelift_bpf::Instance) -> Result<()> {
        for (name, value) in &self.variables {
            let mut bytes = instance.data(name)?.to_vec();
            let [_, format] = Format::of(self.module, name, self.endianness);
            format.write(value, &mut bytes)?;
            instance.set_data(name, &bytes)?;
        }
        Ok(())
    }

    pub fn set_entries(&self, engine: &mut dyn super::Engine) -> Result<()> {
        self.entries.iter().try_for_each(|(map, entry, origin)| {
            (engine.set(&self.maps[*map], entry)).with_context(|| origin.clone())
        })
    }
}
