//! The file of rules.
//!
//! ```text
//! pass|drop [tcp|udp] [from NET] [to NET] [sport PORTS] [port PORTS] [count NAME]
//! ```

use std::net::IpAddr;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

#[derive(Debug, Default)]
pub struct Rules {
    pub file: String,
    pub rules: Vec<Rule>,
    /// The name of each counter, by index.
    pub counters: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Rule {
    pub line: u32,
    pub text: String,
    pub passes: bool,
    pub protocol: Option<u8>,
    pub source: Option<IpNet>,
    pub destination: Option<IpNet>,
    pub source_ports: Option<RangeInclusive<u16>>,
    pub destination_ports: Option<RangeInclusive<u16>>,
    pub counter: Option<u32>,
}

impl Rules {
    pub fn parse(file: &str, text: &str) -> Result<Self> {
        let mut rules = Self {
            file: file.to_owned(),
            ..Self::default()
        };
        for (text, line) in text.lines().zip(1..) {
            let text = text.split('#').next().unwrap_or_default().trim();
            if !text.is_empty() {
                (rules.add(line, text)).with_context(|| format!("{file}:{line}"))?;
            }
        }
        Ok(rules)
    }

    fn add(&mut self, line: u32, text: &str) -> Result<()> {
        let mut words = text.split_whitespace();
        let mut rule = Rule {
            line,
            text: text.to_owned(),
            passes: match words.next() {
                Some("pass") => true,
                Some("drop") => false,
                _ => bail!("a rule begins with `pass` or `drop`"),
            },
            ..Rule::default()
        };
        while let Some(word) = words.next() {
            let mut operand = || {
                words
                    .next()
                    .with_context(|| format!("`{word}` needs a value"))
            };
            let is_repeated = match word {
                "tcp" => rule.protocol.replace(TCP).is_some(),
                "udp" => rule.protocol.replace(UDP).is_some(),
                "from" => rule.source.replace(network(operand()?)?).is_some(),
                "to" => rule.destination.replace(network(operand()?)?).is_some(),
                "sport" => rule.source_ports.replace(ports(operand()?)?).is_some(),
                "port" => rule.destination_ports.replace(ports(operand()?)?).is_some(),
                "count" => rule.counter.replace(self.counter(operand()?)).is_some(),
                _ => bail!("unknown word `{word}`"),
            };
            ensure!(!is_repeated, "`{word}` repeats an earlier part of the rule");
        }
        if let (Some(from), Some(to)) = (rule.source, rule.destination) {
            let is_one_family = from.addr().is_ipv4() == to.addr().is_ipv4();
            ensure!(is_one_family, "the rule mixes IPv4 and IPv6");
        }
        self.rules.push(rule);
        Ok(())
    }

    fn counter(&mut self, name: &str) -> u32 {
        let known = self.counters.iter().position(|known| known == name);
        known.unwrap_or_else(|| {
            self.counters.push(name.to_owned());
            self.counters.len() - 1
        }) as u32
    }
}

fn network(text: &str) -> Result<IpNet> {
    (text.parse::<IpAddr>().map(IpNet::from))
        .or_else(|_| text.parse())
        .with_context(|| format!("`{text}` is no address or prefix"))
}

fn ports(text: &str) -> Result<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => bail!("`{text}` is no port or range of ports"),
    }
}
