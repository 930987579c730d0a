//! Declaring maps.

use std::collections::BTreeMap;

use cranelift_bpf_btf::TypeId;
use cranelift_module::{DataId, FuncOrDataId, Linkage};

use super::BpfModule;
use crate::imports::namespace;
use crate::symbols::{Data, FunctionKind, MapSymbol};
use crate::{Error, MapDefinition, MapType, Result, limits, map};

impl BpfModule {
    /// Declares a map. The symbol's address is the pointer that helpers take.
    ///
    /// # Errors
    ///
    /// If no kernel would create the map, or the target's kernel is too old for its type.
    pub fn declare_map(&mut self, name: &str, mut definition: MapDefinition) -> Result<DataId> {
        map::check(&definition, &self.types, self.isa.target())
            .map_err(|cause| Error::invalid(name, cause))?;
        map::complete_types(&mut definition, &mut self.types);
        let ty = map::describe(&definition, false, &mut self.types);
        self.new_map(name, Linkage::Export, definition, ty)
    }

    /// Declares a map by the struct that describes it in a `.maps` section, or by a `Var` of that
    /// struct. Its sizes are not checked, since user space may set them before it loads the object.
    pub fn declare_map_from_type(
        &mut self,
        name: &str,
        linkage: Linkage,
        ty: TypeId,
    ) -> Result<DataId> {
        if !linkage.is_definable() {
            let cause = "declare another object's map with `declare_extern_data`";
            return Err(Error::invalid(name, cause));
        }
        let definition = map::parse(&self.types, ty).map_err(|e| Error::invalid(name, e))?;
        self.new_map(name, linkage, definition, ty)
    }

    fn new_map(
        &mut self,
        name: &str,
        linkage: Linkage,
        definition: MapDefinition,
        ty: TypeId,
    ) -> Result<DataId> {
        let map = MapSymbol {
            definition,
            ty,
            entries: BTreeMap::new(),
        };
        self.new_data(Some(name), linkage, Data::Map(map))
    }

    /// Has the loader put a program into a program array, or a map into a map of maps.
    pub fn set_map_entry(&mut self, map: DataId, index: u32, entry: FuncOrDataId) -> Result<()> {
        self.symbols.data_mut(map)?;
        self.check_entry(map, index, entry)
            .map_err(|cause| Error::invalid(self.symbols.data_name(map), cause))?;
        if let Data::Map(map) = &mut self.symbols.data[map] {
            // aya cannot read a program array with room for entries, so only those with some get it.
            if map::entries_offset(&self.types, map.ty).is_none() {
                map.ty = map::describe(&map.definition, true, &mut self.types);
            }
            map.entries.insert(index, entry);
        }
        Ok(())
    }

    /// Makes every map unpinned and empty, for a trial load that leaves nothing behind. Gives the
    /// initial entries that it removed: the map's name, the index, and the entry's name.
    pub fn reset_maps(&mut self) -> Vec<(String, u32, String)> {
        let mut removed = Vec::new();
        for (id, data) in self.symbols.data.iter_mut() {
            if let Data::Map(map) = data
                && (map.definition.pinned || map::entries_offset(&self.types, map.ty).is_some())
            {
                map.definition.pinned = false;
                map.ty = map::describe(&map.definition, false, &mut self.types);
                removed.extend(
                    std::mem::take(&mut map.entries)
                        .into_iter()
                        .map(|it| (id, it)),
                );
            }
        }
        let name = |id| self.symbols.name(id).into_owned();
        (removed.into_iter())
            .map(|(map, (index, entry))| (name(FuncOrDataId::Data(map)), index, name(entry)))
            .collect()
    }

    fn check_entry(&self, map: DataId, index: u32, entry: FuncOrDataId) -> Result<(), String> {
        let Data::Map(MapSymbol { definition, .. }) = &self.symbols.data[map] else {
            return Err("it is not a map".into());
        };
        let entry = match entry {
            FuncOrDataId::Func(id) => self.symbols.find_user(namespace::FUNCTION, id.as_u32()),
            FuncOrDataId::Data(id) => self.symbols.find_user(namespace::DATA, id.as_u32()),
        };
        let entry = entry.ok_or_else(|| format!("entry {index} is not of this module"))?;
        let name = self.symbols.name(entry);
        match (definition.map_type, &definition.inner, entry) {
            (MapType::ProgArray, _, FuncOrDataId::Func(id))
                if matches!(
                    self.symbols.functions[id].kind,
                    FunctionKind::Program { .. }
                ) => {}
            (MapType::ProgArray, ..) => return Err(format!("`{name}` is not a program")),
            (_, Some(inner), FuncOrDataId::Data(id)) => match &self.symbols.data[id] {
                Data::Map(map) if inner.admits(&map.definition) => {}
                _ => return Err(format!("`{name}` does not match its inner definition")),
            },
            (_, Some(_), _) => return Err(format!("`{name}` is not a map")),
            _ => return Err("only program arrays and maps of maps have initial entries".into()),
        }
        if definition.key_size != 4 {
            return Err("initial entries need a key of 4 bytes".into());
        }
        let end = match definition.max_entries {
            entries @ 1.. if definition.map_type != MapType::HashOfMaps => entries,
            _ => u32::MAX,
        };
        let end = end.min(limits::MAP_ENTRY_INDEX);
        if index >= end {
            return Err(format!("the index {index} of an entry is not below {end}"));
        }
        Ok(())
    }
}
