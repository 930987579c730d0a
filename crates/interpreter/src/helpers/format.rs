//! The part of `printf` that Linux gives to BPF programs.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::{EINVAL, ENOSPC};
use crate::memory::Space;
use crate::{Machine, Memory};

/// Linux's buffer for one message.
pub(super) const MAX_MESSAGE: usize = 1024;
/// Linux's buffer for the arguments of one message, with the strings that they point to.
const MAX_ARGUMENT_BYTES: usize = 512;

enum Piece {
    /// The sign, the digits, and the bytes of the argument.
    Number(&'static [u8], String, usize),
    Pointer(u64),
    Character(u8),
    /// It is cut to the room that is left for arguments.
    Text(Vec<u8>),
}

impl Machine {
    /// The text of `template` with `args`, or an `errno`.
    pub(super) fn format(&self, mut template: &[u8], args: &[u64]) -> Result<Vec<u8>, u64> {
        if template
            .iter()
            .any(|byte| byte.is_ascii_control() && !is_space(byte))
        {
            return Err(EINVAL);
        }
        let mut args = args.iter().copied();
        let (mut text, mut used) = (Vec::new(), 0usize);
        while let Some(&byte) = template.split_off_first() {
            if byte != b'%' || take(&mut template, b"%") {
                text.push(byte);
                continue;
            }
            let flags = take_while(&mut template, |byte| b"0+- ".contains(byte));
            let digits = take_while(&mut template, u8::is_ascii_digit).iter();
            let width = digits.fold(0, |width, digit| {
                MAX_MESSAGE.min(10 * width + usize::from(digit - b'0'))
            });
            // Linux formats these in a first pass, and then only copies them.
            let is_padded = !matches!(template, [b'p', b'i' | b'I' | b'B', ..]);
            let piece = args
                .next()
                .and_then(|arg| self.convert(&mut template, flags, arg));
            let piece = piece.ok_or(EINVAL)?;
            let pads_with_zeros =
                flags.contains(&b'0') && matches!(piece, Piece::Number(..) | Piece::Pointer(_));
            let (sign, body, end): (&[u8], Vec<u8>, _) = match piece {
                Piece::Number(sign, digits, bytes) => {
                    (sign, digits.into(), used.next_multiple_of(4) + bytes)
                }
                Piece::Pointer(address) => {
                    let least = if width == 0 { 16 } else { 0 };
                    (
                        b"",
                        format!("{address:0least$x}").into(),
                        used.next_multiple_of(4) + 8,
                    )
                }
                Piece::Character(byte) => (b"", vec![byte], used + 1),
                Piece::Text(mut body) => {
                    body.truncate((MAX_ARGUMENT_BYTES - used).saturating_sub(1));
                    let end = used + body.len() + 1;
                    (b"", body, end)
                }
            };
            if end > MAX_ARGUMENT_BYTES {
                return Err(ENOSPC);
            }
            used = end;
            let width = if is_padded { width } else { 0 };
            let padding = |byte| vec![byte; width.saturating_sub(sign.len() + body.len())];
            text.extend(match () {
                () if flags.contains(&b'-') => [sign, &body, &padding(b' ')].concat(),
                () if pads_with_zeros => [sign, &padding(b'0'), &body].concat(),
                () => [&padding(b' '), sign, &body].concat(),
            });
        }
        Ok(text)
    }

    /// Takes one conversion off `template`.
    fn convert(&self, template: &mut &[u8], flags: &[u8], arg: u64) -> Option<Piece> {
        for (name, space) in [
            ("s", Space::Any),
            ("pks", Space::Kernel),
            ("pus", Space::User),
        ] {
            if take(template, name.as_bytes()) {
                let bytes = self.memory.probe(arg, space).unwrap_or_default();
                let len = bytes.iter().position(|&byte| byte == 0).unwrap_or(0);
                return ends_word(template).then(|| Piece::Text(bytes[..len].to_vec()));
            }
        }
        if take(template, b"c") {
            return Some(Piece::Character(arg as u8));
        } else if take(template, b"p") {
            return self.convert_pointer(template, arg);
        }
        let (unsigned, signed, bytes) = if take(template, b"ll") || take(template, b"l") {
            (arg, arg as i64, 8)
        } else {
            ((arg as u32).into(), (arg as i32).into(), 4)
        };
        let sign: &[u8] = match signed {
            ..0 => b"-",
            _ if flags.contains(&b'+') => b"+",
            _ if flags.contains(&b' ') => b" ",
            _ => b"",
        };
        Some(match template.split_off_first()? {
            b'd' | b'i' => Piece::Number(sign, signed.unsigned_abs().to_string(), bytes),
            b'u' => Piece::Number(b"", unsigned.to_string(), bytes),
            b'x' => Piece::Number(b"", format!("{unsigned:x}"), bytes),
            b'X' => Piece::Number(b"", format!("{unsigned:X}"), bytes),
            _ => return None,
        })
    }

    /// Every letter and digit after `%p` belongs to it.
    fn convert_pointer(&self, template: &mut &[u8], arg: u64) -> Option<Piece> {
        let ipv4 = || Ipv4Addr::from(octets(arg, &self.memory));
        let ipv6 = || {
            Ipv6Addr::from(octets(arg, &self.memory))
                .segments()
                .map(|group| format!("{group:04x}"))
        };
        let text = match take_while(template, u8::is_ascii_alphanumeric) {
            [] => return ends_word(template).then_some(Piece::Pointer(arg)),
            [b'x' | b'K', ..] => return Some(Piece::Pointer(arg)),
            [b'I', b'4', ..] => ipv4().to_string(),
            [b'i', b'4', ..] => ipv4().octets().map(|octet| format!("{octet:03}")).join("."),
            [b'I', b'6', ..] => ipv6().join(":"),
            [b'i', b'6', ..] => ipv6().concat(),
            &[form @ (b's' | b'S' | b'B'), ..] => self.symbol(arg, form),
            _ => return None,
        };
        Some(Piece::Text(text.into()))
    }

    fn symbol(&self, address: u64, form: u8) -> String {
        // `%pB` takes a return address, which may lie just past the function that made the call.
        let inside = address.wrapping_sub((form == b'B').into());
        let mut symbols = self.environment.symbols.iter();
        match symbols.find(|(range, _)| range.contains(&inside)) {
            None => format!("{address:#x}"),
            Some((_, name)) if form == b's' => name.clone(),
            Some((range, name)) => format!(
                "{name}+{:#x}/{:#x}",
                address - range.start,
                range.end - range.start
            ),
        }
    }
}

fn is_space(byte: &u8) -> bool {
    matches!(byte, b'\t'..=b'\r' | b' ')
}

fn ends_word(rest: &[u8]) -> bool {
    rest.first()
        .is_none_or(|byte| is_space(byte) || byte.is_ascii_punctuation())
}

/// Linux prints an address that it cannot read as zeros.
fn octets<const N: usize>(address: u64, memory: &Memory) -> [u8; N] {
    memory
        .probe(address, Space::Kernel)
        .unwrap_or_default()
        .first_chunk()
        .copied()
        .unwrap_or([0; N])
}

fn take(template: &mut &[u8], prefix: &[u8]) -> bool {
    template
        .strip_prefix(prefix)
        .map(|rest| *template = rest)
        .is_some()
}

fn take_while<'a>(template: &mut &'a [u8], belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
    let (taken, rest) = template.split_at(template.iter().take_while(|byte| belongs(byte)).count());
    *template = rest;
    taken
}
