//! Maps with types, and ring buffers.

use cranelift_bpf_btf::TypeId;
use cranelift_codegen::ir::Value;

use super::{Body, Operand, Place, Shape};
use crate::{BpfModule, DataId, Error, Helper, MapDefinition, MapType, Result};

impl BpfModule {
    /// Declares a map whose keys and values have types.
    pub fn map(
        &mut self,
        name: &str,
        kind: MapType,
        key: Shape,
        value: Shape,
        entries: u32,
    ) -> Result<DataId> {
        let mut sized = |shape| {
            self.sized(shape)
                .map_err(|error| Error::invalid(name, error))
        };
        let ((key, key_size), (value, value_size)) = (sized(key)?, sized(value)?);
        let needs_flag = kind == MapType::LpmTrie || kind.is_local_storage();
        let definition =
            MapDefinition::new(kind, key_size, value_size, entries).with_flags(if needs_flag {
                MapDefinition::NO_PREALLOC
            } else {
                0
            });
        self.declare_map(name, definition.with_key_type(key).with_value_type(value))
    }

    /// Declares a ring buffer. Its size is a power of two, of at least a page.
    pub fn ring_buffer(&mut self, name: &str, bytes: u32) -> Result<DataId> {
        self.declare_map(name, MapDefinition::new(MapType::Ringbuf, 0, 0, bytes))
    }
}

impl Body<'_, '_> {
    /// The value of `key` in `map`. Its address is null if there is none, so test it:
    /// `b.if_(value, ..)`. A key or value is a [`Place`] of its size, or else a number.
    pub fn lookup(&mut self, map: DataId, key: impl Operand) -> Place {
        let [key_shape, value_shape] = self.shapes(map);
        let address = self.scope(|b| {
            let key = b.in_memory(key, key_shape, "key");
            b.helper(Helper::MapLookupElem, (map, key))
        });
        self.place(address, value_shape)
    }

    /// As [`lookup`](Self::lookup), but a missing key gets a value of zeros. The address is null only
    /// if the map is full.
    pub fn lookup_or_insert(&mut self, map: DataId, key: impl Operand) -> Place {
        const NO_EXIST: u64 = 1;
        let [key_shape, value_shape] = self.shapes(map);
        let address = self.scope(|b| {
            let key = b.in_memory(key, key_shape, "key");
            let found = b.helper(Helper::MapLookupElem, (map, key));
            let insert = |b: &mut Self| {
                let zeros = b.temporary(value_shape);
                b.helper(Helper::MapUpdateElem, (map, key, zeros, NO_EXIST));
                b.helper(Helper::MapLookupElem, (map, key))
            };
            b.choose(found, |_| found, insert)
        });
        self.place(address, value_shape)
    }

    /// Gives `key` a value. The result is 0, or a negative error number.
    pub fn update(&mut self, map: DataId, key: impl Operand, value: impl Operand) -> Value {
        let [key_shape, value_shape] = self.shapes(map);
        self.scope(|b| {
            let (key, value) = (
                b.in_memory(key, key_shape, "key"),
                b.in_memory(value, value_shape, "value"),
            );
            b.helper(Helper::MapUpdateElem, (map, key, value, 0))
        })
    }

    /// Removes `key`. The result is 0, or a negative error number.
    pub fn delete(&mut self, map: DataId, key: impl Operand) -> Value {
        let [key_shape, _] = self.shapes(map);
        self.scope(|b| {
            let key = b.in_memory(key, key_shape, "key");
            b.helper(Helper::MapDeleteElem, (map, key))
        })
    }

    /// Reserves a record in a ring buffer, has `fill` write it, and submits it. Nothing is done if the
    /// ring is full, and an exit or a trap discards the record. It does not start as zeros.
    pub fn emit<T>(
        &mut self,
        ring: DataId,
        shape: Shape,
        fill: impl FnOnce(&mut Self, Place) -> T,
    ) -> T {
        let size = self.place(0, shape).size();
        let record = self.helper(Helper::RingbufReserve, (ring, size, 0));
        self.if_(record, |b| {
            let place = b.place(record, shape);
            let discard = |b: &mut Self| _ = b.helper(Helper::RingbufDiscard, (record, 0));
            let result = b.unless_finished(discard, |b| fill(b, place));
            b.helper(Helper::RingbufSubmit, (record, 0));
            result
        })
    }

    fn shapes(&mut self, map: DataId) -> [Shape; 2] {
        let shape = |ty: Option<TypeId>, size| match (ty, size) {
            (Some(ty), _) => Shape::Type(ty),
            (_, 1) => Shape::U8,
            (_, 2) => Shape::U16,
            (_, 4) => Shape::U32,
            (_, 8) => Shape::U64,
            _ => Shape::Bytes(size),
        };
        let shapes = (self.module.map_definition(map)).map(|map| {
            [
                shape(map.key_type, map.key_size),
                shape(map.value_type, map.value_size),
            ]
        });
        self.or_fail(shapes).unwrap_or([Shape::U8; 2])
    }

    fn in_memory(&mut self, operand: impl Operand, shape: Shape, what: &str) -> Place {
        let Some(place) = operand.as_place() else {
            let place = self.unfilled(shape);
            if super::place::scalar(self.module.types(), place.ty).is_none() {
                self.fail(format!(
                    "the map's {what} is not a number: pass a place that holds it"
                ));
            }
            self.set(place, "", operand);
            return place;
        };
        let (given, wanted) = (place.size(), self.place(0, shape).size());
        if given != wanted {
            self.fail(format!(
                "the map's {what} has {wanted} bytes, and this one has {given}"
            ));
        }
        place
    }
}
