//! Reads what programs have written, by the module's types.

use cranelift_bpf_btf::Datum;

use crate::{CompiledModule, Error, Result};

impl CompiledModule {
    /// The fields of the module's struct `name`, from the bytes of a record or of a map's value.
    /// Text ends at its first zero.
    pub fn decode(&self, name: &str, bytes: &[u8]) -> Result<Datum> {
        (self.types.find_struct(name))
            .and_then(|ty| self.types.decode_lossy(ty, bytes, self.target.endianness()))
            .map_err(|error| Error::invalid(name, error))
    }
}
