//! YAML as a tree that remembers its lines.
//!
//! Scalars stay text until a field says what it wants, so `12.10` keeps its zero and a node may be called `no`.

use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Parser, ScalarStyle};

use crate::Error;
use crate::text::decode_exactly;

const MAX_DEPTH: usize = 32;
/// How many bytes aliases may add in all. Without a bound, a few lines can expand to gigabytes.
const MAX_ALIASED_BYTES: usize = 64 << 20;

#[derive(Clone, Debug)]
pub struct Node {
    /// From 1, or 0 for a value that came from a flag.
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Pair>),
}

#[derive(Clone, Debug)]
pub struct Pair {
    pub key: String,
    pub line: usize,
    pub node: Node,
}

impl Node {
    fn size(&self) -> usize {
        size_of::<Pair>()
            + match &self.value {
                Value::Null => 0,
                Value::Text(text) => text.len(),
                Value::List(items) => items.iter().map(Self::size).sum(),
                Value::Map(pairs) => pairs.iter().map(|pair| pair.key.len() + pair.node.size()).sum(),
            }
    }

    fn depth(&self) -> usize {
        match &self.value {
            Value::Null | Value::Text(_) => 0,
            Value::List(items) => 1 + items.iter().map(Self::depth).max().unwrap_or(0),
            Value::Map(pairs) => 1 + pairs.iter().map(|pair| pair.node.depth()).max().unwrap_or(0),
        }
    }

    /// The line of a dotted path such as `roles.1.gpus`, or of as much of it as there is.
    pub fn line_of(&self, path: &str) -> usize {
        let (step, rest) = path.split_once('.').unwrap_or((path, ""));
        match &self.value {
            Value::Map(pairs) => match pairs.iter().find(|pair| pair.key == step) {
                Some(pair) if rest.is_empty() => pair.line,
                Some(pair) => pair.node.line_of(rest),
                None => self.line,
            },
            Value::List(items) => {
                step.parse().ok().and_then(|at: usize| items.get(at)).map_or(self.line, |item| item.line_of(rest))
            }
            Value::Null | Value::Text(_) => self.line,
        }
    }
}

pub fn parse(bytes: &[u8]) -> Result<Node, Error> {
    let text = decode_exactly(bytes)?;
    let is_disguised = |line: &str| {
        line.trim_start_matches([' ', '-']).starts_with('\u{a0}')
            || line.split_once(':').is_some_and(|(key, rest)| {
                rest.starts_with('\u{a0}') && !key.trim_start_matches([' ', '-']).contains([' ', '#'])
            })
    };
    if let Some(line) = text.lines().position(is_disguised) {
        return Err(Error::new(
            line + 1,
            "",
            "has a no-break space, as text pasted from a web page may; type a plain one",
        ));
    }
    let (mut open, mut anchors) = (Vec::<(usize, bool, usize, Vec<Node>)>::new(), HashMap::<usize, Node>::new());
    let (mut document, mut aliased_bytes) = (None, 0);
    for event in Parser::new_from_str(&text) {
        let (event, span) = event.map_err(|error| {
            Error::new(error.marker().line(), "", format_args!("is not valid YAML: {}", error.info()))
        })?;
        let line = span.start.line();
        let too_deep = || Error::new(line, "", format_args!("is nested more than {MAX_DEPTH} deep"));
        let (node, anchor) = match event {
            Event::SequenceStart { .. } | Event::MappingStart { .. } if open.len() >= MAX_DEPTH => {
                return Err(too_deep());
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                open.push((line, matches!(event, Event::MappingStart { .. }), anchor_id, Vec::new()));
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some((line, is_map, anchor, items)) = open.pop() else { continue };
                (Node { line, value: if is_map { Value::Map(pairs(items)?) } else { Value::List(items) } }, anchor)
            }
            Event::Scalar { value, style, anchor_id, .. } => {
                let null = matches!(style, ScalarStyle::Plain { .. }) && matches!(&*value, "" | "~" | "null");
                (Node { line, value: if null { Value::Null } else { Value::Text(value.into_owned()) } }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let node =
                    anchors.get(&anchor_id).ok_or_else(|| Error::new(line, "", "an alias may not refer to itself"))?;
                aliased_bytes += node.size();
                if aliased_bytes > MAX_ALIASED_BYTES {
                    return Err(Error::new(line, "", "its aliases expand to over 64MiB"));
                }
                if open.len() + node.depth() > MAX_DEPTH {
                    return Err(too_deep());
                }
                (node.clone(), 0)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some((.., items)) => items.push(node),
            None if matches!(node.value, Value::Null) => {}
            None if document.is_some() => {
                return Err(Error::new(node.line, "", "begins a second document; keep to one in each file"));
            }
            None => document = Some(node),
        }
    }
    document.ok_or_else(|| Error::new(0, "", "the file is empty"))
}

/// Pairs up keys and values, and takes in what the merge key `<<` names.
fn pairs(items: Vec<Node>) -> Result<Vec<Pair>, Error> {
    let (mut pairs, mut merged, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
    let mut items = items.into_iter();
    while let Some((key, node)) = items.next().zip(items.next()) {
        let (line, Value::Text(key)) = (key.line, key.value) else {
            return Err(Error::new(key.line, "", "a key must be a word"));
        };
        match node.value {
            Value::Map(_) if key == "<<" => merged.push(node),
            Value::List(sources) if key == "<<" => merged.extend(sources),
            _ if !keys.insert(key.clone()) => return Err(Error::new(line, &key, "is given twice; keep one")),
            _ => pairs.push(Pair { key, line, node }),
        }
    }
    for source in merged {
        let Value::Map(inherited) = source.value else {
            return Err(Error::new(source.line, "<<", "can merge only mappings"));
        };
        pairs.extend(inherited.into_iter().filter(|pair| keys.insert(pair.key.clone())));
    }
    Ok(pairs)
}
