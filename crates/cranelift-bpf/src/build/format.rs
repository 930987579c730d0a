//! Reads a format string as the kernel does.

/// What one conversion takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Wanted {
    /// `%d`, `%u`, `%x` and `%c`, which print the lower 32 bits, and their `l` and `ll` forms.
    Number {
        is_signed: bool,
    },
    Address,
}

/// The error says what the kernel would refuse.
pub(super) fn conversions(format: &str) -> Result<Vec<Wanted>, String> {
    if let Some(bad) = format
        .chars()
        .find(|c| !c.is_ascii_graphic() && !c.is_ascii_whitespace())
    {
        return Err(format!(
            "it holds {bad:?}, and a kernel takes only printable ASCII"
        ));
    }
    let (mut wanted, mut rest) = (Vec::new(), format);
    while let Some((_, after)) = rest.split_once('%') {
        if let Some(after) = after.strip_prefix('%') {
            rest = after;
            continue;
        }
        let after = after.trim_start_matches(['0', '+', '-', ' ']);
        let after = after.trim_start_matches(|c: char| c.is_ascii_digit());
        let (kind, length) = conversion(after).ok_or_else(|| {
            let word: String = after
                .chars()
                .take_while(|c| !c.is_whitespace())
                .take(4)
                .collect();
            format!("the kernel has no conversion `%{word}`")
        })?;
        wanted.push(kind);
        rest = &after[length..];
    }
    Ok(wanted)
}

fn conversion(text: &str) -> Option<(Wanted, usize)> {
    let is_whole = |length: usize| !text[length..].starts_with(|c: char| c.is_ascii_alphanumeric());
    let pointers = [
        "pks", "pus", "pi4", "pI4", "pi6", "pI6", "pK", "px", "pS", "ps", "pB", "p", "s",
    ];
    if let Some(name) = pointers.into_iter().find(|name| text.starts_with(name)) {
        return is_whole(name.len()).then_some((Wanted::Address, name.len()));
    }
    let longs = text
        .bytes()
        .take(2)
        .take_while(|&byte| byte == b'l')
        .count();
    let is_signed = match (text.as_bytes().get(longs)?, longs) {
        (b'd' | b'i', _) => true,
        (b'u' | b'x' | b'X', _) | (b'c', 0) => false,
        _ => return None,
    };
    Some((Wanted::Number { is_signed }, longs + 1))
}
