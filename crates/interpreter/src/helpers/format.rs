//! The part of `printf` that Linux gives to BPF programs.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::Memory;
use crate::memory::Space;

/// Linux's buffer for one message.
const MAX_WIDTH: usize = 1024;

/// The text of `template` with `args`, or `None` if it is malformed or has too few of them.
pub(super) fn format(mut template: &[u8], args: &[u64], memory: &Memory) -> Option<Vec<u8>> {
    let mut args = args.iter().copied();
    let mut text = Vec::new();
    while let Some(&byte) = template.split_off_first() {
        if byte != b'%' || take(&mut template, b"%") {
            text.push(byte);
            continue;
        }
        let flags = take_while(&mut template, |byte| b"0+- ".contains(byte));
        let width = take_while(&mut template, u8::is_ascii_digit)
            .iter()
            .fold(0, |width, digit| {
                MAX_WIDTH.min(10 * width + usize::from(digit - b'0'))
            });
        let (sign, body) = convert(&mut template, flags, args.next()?, memory)?;
        let padding = |byte| vec![byte; width.saturating_sub(sign.len() + body.len())];
        text.extend(match () {
            () if flags.contains(&b'-') => [sign, &body, &padding(b' ')].concat(),
            () if flags.contains(&b'0') => [sign, &padding(b'0'), &body].concat(),
            () => [&padding(b' '), sign, &body].concat(),
        });
    }
    Some(text)
}

/// Takes one conversion off `template`. Gives the argument's sign and the rest of its text.
fn convert(
    template: &mut &[u8],
    flags: &[u8],
    arg: u64,
    memory: &Memory,
) -> Option<(&'static [u8], Vec<u8>)> {
    if take(template, b"s") || take(template, b"pks") || take(template, b"pus") {
        return Some((b"", memory.read_string(arg).unwrap_or_default().to_vec()));
    } else if take(template, b"c") {
        return Some((b"", vec![arg as u8]));
    } else if take(template, b"pI4") {
        return Some((b"", Ipv4Addr::from(octets(arg, memory)).to_string().into()));
    } else if take(template, b"pI6") {
        let groups = Ipv6Addr::from(octets(arg, memory)).segments();
        return Some((
            b"",
            groups.map(|group| format!("{group:04x}")).join(":").into(),
        ));
    } else if take(template, b"px") || take(template, b"pK") || take(template, b"p") {
        return Some((b"", format!("{arg:016x}").into()));
    }
    let (unsigned, signed) = if take(template, b"ll") || take(template, b"l") {
        (arg, arg as i64)
    } else {
        ((arg as u32).into(), (arg as i32).into())
    };
    let sign: &[u8] = match signed {
        ..0 => b"-",
        _ if flags.contains(&b'+') => b"+",
        _ if flags.contains(&b' ') => b" ",
        _ => b"",
    };
    Some(match template.split_off_first()? {
        b'd' | b'i' => (sign, signed.unsigned_abs().to_string().into()),
        b'u' => (b"", unsigned.to_string().into()),
        b'x' => (b"", format!("{unsigned:x}").into()),
        b'X' => (b"", format!("{unsigned:X}").into()),
        _ => return None,
    })
}

/// Linux prints an address that it cannot read as zeros.
fn octets<const N: usize>(address: u64, memory: &Memory) -> [u8; N] {
    memory
        .probe(address, Space::Kernel)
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
