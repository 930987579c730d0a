//! Keys, values and variables: from what people write to bytes, and back.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use cranelift_bpf::btf::{Btf, Datum, IntEncoding, Type, TypeId};
use cranelift_bpf::{CompiledModule, Endianness};
use serde::Deserialize;
use serde_json::Value;

/// The type of a key, a value or a variable.
#[derive(Clone, Copy)]
pub struct Format<'a> {
    ty: Option<(&'a Btf, TypeId)>,
    endianness: Endianness,
}

/// A value on the command line: TOML, except that a word needs no quotes.
pub fn parse(text: &str) -> Result<Value> {
    let text = text.trim();
    if !text.starts_with(['{', '[', '"', '\'']) {
        return Ok(text.into());
    }
    let value = toml::de::ValueDeserializer::parse(text).and_then(Value::deserialize);
    value.or_else(|error| bail!("`{text}` is not a TOML value: {}", error.message()))
}

impl<'a> Format<'a> {
    /// Those of a map's key and value. A variable has the second.
    pub fn of(module: &'a CompiledModule, name: &str, endianness: Endianness) -> [Self; 2] {
        let declared = module.declaration(name);
        let types = [
            declared.and_then(|it| Some((it.types, it.key?))),
            declared.and_then(|it| Some((it.types, it.value?))),
        ];
        types.map(|ty| Self { ty, endianness })
    }

    /// Writes `value` over `bytes`. The fields that it leaves out stay.
    pub fn write(&self, value: &Value, bytes: &mut [u8]) -> Result<()> {
        let mut plain = Btf::new();
        let size = bytes.len() as u32;
        let (btf, ty) = match self.ty {
            Some(typed) => typed,
            None => {
                let is_negative = value.to_string().trim_start_matches('"').starts_with('-');
                let is_number = matches!(size, 1 | 2 | 4 | 8) && !value.is_array();
                let byte = plain.unsigned(1);
                let ty = match (is_number, is_negative) {
                    (true, true) => plain.signed(size),
                    (true, false) => plain.unsigned(size),
                    (false, _) => plain.array(byte, size),
                };
                ensure!(!value.is_object(), "it has no type, and so no fields");
                (&plain, ty)
            }
        };
        let datum = self.datum(btf, ty, value)?;
        Ok(btf.encode_over(ty, &datum, bytes, self.endianness)?)
    }

    fn datum(&self, btf: &Btf, ty: TypeId, value: &Value) -> Result<Datum> {
        let element = match *btf.underlying(ty)?.1 {
            Type::Array { element, .. } => Some(element),
            _ => None,
        };
        Ok(match value {
            Value::Null => bail!("null is not a value"),
            Value::Bool(value) => (*value).into(),
            Value::Number(number) => match number.as_i128() {
                Some(integer) => integer.into(),
                None => Datum::Float(number.as_f64().unwrap_or(f64::NAN)),
            },
            Value::String(text) => self.word(btf, ty, element, text)?,
            Value::Array(items) => {
                let element = element.context("it is not an array, and takes no list")?;
                let items = items.iter().enumerate().map(|(index, item)| {
                    (self.datum(btf, element, item)).with_context(|| format!("element {index}"))
                });
                Datum::List(items.collect::<Result<_>>()?)
            }
            Value::Object(fields) => {
                let fields = fields.iter().map(|(name, value)| {
                    let datum = self.datum(btf, btf.field(ty, name)?.ty, value);
                    Ok((name.clone(), datum.with_context(|| format!("`{name}`"))?))
                });
                Datum::Fields(fields.collect::<Result<_>>()?)
            }
        })
    }

    /// What a string means depends on the type that it is for.
    fn word(&self, btf: &Btf, ty: TypeId, element: Option<TypeId>, text: &str) -> Result<Datum> {
        if let Some(element) = element
            && let Type::Int(int) = btf.underlying(element)?.1
            && (int.name == "char" || int.encoding == IntEncoding::Char)
        {
            return Ok(text.into());
        }
        if let Some(number) = integer(text) {
            return Ok(number);
        }
        let size = btf.size_of(ty)? as usize;
        let Some(bytes) = self.bytes(text, size)? else {
            let is_float = matches!(btf.underlying(ty)?.1, Type::Float { .. });
            let float = text.parse().ok().filter(|_| is_float);
            let is_like_address = text.contains(['.', ':'])
                && text.contains(|c: char| c.is_ascii_digit())
                && (text.chars()).all(|c| c.is_ascii_hexdigit() || ".:/".contains(c));
            ensure!(is_float || !is_like_address, "`{text}` is not an address");
            return Ok(float.map_or(text.into(), Datum::Float));
        };
        let given = bytes.len();
        ensure!(
            given == size,
            "it takes {size} bytes, and `{text}` has {given}"
        );
        Ok(Datum::Bytes(bytes))
    }

    /// The forms that spell bytes out.
    fn bytes(&self, text: &str, size: usize) -> Result<Option<Vec<u8>>> {
        let octets = |text: &str| match text.parse().ok()? {
            IpAddr::V4(address) => Some(address.octets().to_vec()),
            IpAddr::V6(address) => Some(address.octets().to_vec()),
        };
        if let Some(digits) = text.strip_prefix("hex:") {
            let digits = String::from_iter(digits.split_whitespace());
            let pairs = (0..digits.len()).step_by(2);
            let bytes = pairs.map(|at| hex_byte(digits.get(at..at + 2)?));
            let bytes = bytes.collect::<Option<_>>();
            return bytes
                .map(Some)
                .context("`hex:` takes pairs of hexadecimal digits");
        }
        if let Some(number) = text.strip_prefix("be:") {
            let mut btf = Btf::new();
            let ty = btf.unsigned(size as u32);
            let number = integer(number).context("`be:` takes an integer")?;
            return Ok(Some(btf.encode(ty, &number, Endianness::Big)?));
        }
        if let Some((address, length)) = text.split_once('/')
            && let (Some(address), Ok(length)) = (octets(address), length.parse::<u32>())
        {
            let bits = 8 * address.len();
            ensure!(length as usize <= bits, "`{text}` has only {bits} bits");
            let length = match self.endianness {
                Endianness::Little => length.to_le_bytes(),
                Endianness::Big => length.to_be_bytes(),
            };
            return Ok(Some([&length[..], &address].concat()));
        }
        let mac: Option<Vec<_>> = text.split([':', '-']).map(hex_byte).collect();
        Ok(octets(text).or(mac.filter(|mac| mac.len() == 6)))
    }

    fn decode(&self, bytes: &[u8]) -> Option<Datum> {
        // A ring buffer's record may have any size.
        let (btf, ty) = (self.ty).filter(|&(btf, ty)| btf.size_of(ty) == Ok(bytes.len() as u32))?;
        btf.decode(ty, bytes, self.endianness).ok()
    }

    /// The bytes as an unsigned number, if they are as many as one has.
    pub fn number(&self, bytes: &[u8]) -> Option<u64> {
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        matches!(bytes.len(), 1 | 2 | 4 | 8).then(|| match self.endianness {
            Endianness::Little => bytes.iter().rev().fold(0, append),
            Endianness::Big => bytes.iter().fold(0, append),
        })
    }

    pub fn show(&self, bytes: &[u8]) -> String {
        match (self.decode(bytes), self.number(bytes)) {
            (Some(datum), _) => datum.to_string(),
            (None, Some(number)) => number.to_string(),
            (None, None) => format!("[{}]", hex(bytes, " ")),
        }
    }

    /// A value from which [`write`](Self::write) makes the same bytes, but for padding.
    pub fn json(&self, bytes: &[u8]) -> Value {
        match (self.decode(bytes), self.number(bytes)) {
            (Some(datum), _) => json(datum),
            (None, Some(number)) => number.into(),
            (None, None) => format!("hex:{}", hex(bytes, "")).into(),
        }
    }
}

fn integer(text: &str) -> Option<Datum> {
    if let Ok(truth) = text.parse::<bool>() {
        return Some(truth.into());
    }
    let digits = text.strip_prefix('-').unwrap_or(text).replace('_', "");
    let magnitude = match digits.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => u128::from_str_radix(digits, 16),
        Some(("0o", digits)) => u128::from_str_radix(digits, 8),
        Some(("0b", digits)) => u128::from_str_radix(digits, 2),
        _ => digits.parse(),
    };
    match text.starts_with('-') {
        true => 0i128.checked_sub_unsigned(magnitude.ok()?).map(Datum::Int),
        false => magnitude.ok().map(Datum::from),
    }
}

fn hex_byte(pair: &str) -> Option<u8> {
    let is_pair = pair.len() == 2 && !pair.starts_with('+');
    u8::from_str_radix(pair, 16).ok().filter(|_| is_pair)
}

fn hex(bytes: &[u8], separator: &str) -> String {
    Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(separator)
}

/// A number that JSON's readers cannot hold becomes a string.
fn json(datum: Datum) -> Value {
    match datum {
        Datum::Int(value) => {
            serde_json::Number::from_i128(value).map_or(value.to_string().into(), Value::Number)
        }
        Datum::Float(value) if value.is_finite() => value.into(),
        Datum::Text(text) => text.into(),
        Datum::Bytes(bytes) => bytes.into(),
        Datum::List(items) => items.into_iter().map(json).collect(),
        Datum::Fields(fields) => (fields.into_iter())
            .map(|(name, value)| (name, json(value)))
            .collect(),
        other => other.to_string().into(),
    }
}
