//! A value of any shape, whose scalars stay as they were written. YAML alone would make `1.1` of `1.10`, and `false` of `no`.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;
use serde_saphyr::Spanned;

#[derive(Debug, Clone, Deserialize)]
#[serde(transparent)]
pub struct Written(Spanned<Shape>);

#[derive(Debug, Clone)]
enum Shape {
    Known(Value),
    /// YAML takes it for a number or a truth value.
    Unquoted,
    List(Vec<Written>),
    Map(BTreeMap<String, Written>),
}

/// A number or a truth value if JSON would write it just so, and otherwise text.
pub fn scalar(text: &str) -> Value {
    let typed = serde_json::from_str::<Value>(text).ok().filter(|value| value.is_number() || value.is_boolean());
    typed.filter(|value| serde_json::to_string(value).is_ok_and(|json| json == text)).unwrap_or_else(|| text.into())
}

impl Written {
    /// `source` is the text that it was parsed from.
    pub fn value(&self, source: &str) -> Value {
        match &self.0.value {
            Shape::Known(value) => value.clone(),
            Shape::Unquoted => {
                let span = self.0.defined.span();
                let start = span.byte_offset().unwrap_or_default() as usize;
                let end = start + span.byte_len().unwrap_or_default() as usize;
                scalar(source.get(start..end).unwrap_or_default())
            }
            Shape::List(items) => items.iter().map(|item| item.value(source)).collect(),
            Shape::Map(map) => map.iter().map(|(key, item)| (key.clone(), item.value(source))).collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShapeVisitor)
    }
}

struct ShapeVisitor;

impl<'de> de::Visitor<'de> for ShapeVisitor {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value, a list or a map")
    }

    fn visit_unit<E>(self) -> Result<Shape, E> {
        Ok(Shape::Known(Value::Null))
    }

    fn visit_str<E>(self, text: &str) -> Result<Shape, E> {
        Ok(Shape::Known(text.into()))
    }

    fn visit_bool<E>(self, _: bool) -> Result<Shape, E> {
        Ok(Shape::Unquoted)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Shape, E> {
        Ok(Shape::Unquoted)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Shape, E> {
        Ok(Shape::Unquoted)
    }

    fn visit_i128<E>(self, _: i128) -> Result<Shape, E> {
        Ok(Shape::Unquoted)
    }

    fn visit_u128<E>(self, _: u128) -> Result<Shape, E> {
        Ok(Shape::Unquoted)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Shape, E> {
        Ok(Shape::Unquoted)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Shape, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Shape::List)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Shape, A::Error> {
        BTreeMap::deserialize(de::value::MapAccessDeserializer::new(map)).map(Shape::Map)
    }
}
