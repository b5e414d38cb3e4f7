//! Reading what people type, where it has only one meaning.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, IntoDeserializer},
};

use super::raw::File;

/// One of an enum's names, in any case.
pub(super) struct Word<T>(pub T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Word<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let word = String::deserialize(deserializer)?.trim().to_lowercase().replace('-', "_");
        T::deserialize(word.into_deserializer()).map(Self)
    }
}

/// A number or a truth value, in quotes or not.
struct Unquoted<T>(T);

impl<'de> Deserialize<'de> for Unquoted<usize> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.trim().replace('_', "").parse().map(Self).map_err(|_| de::Error::custom("expected usize"))
    }
}

impl<'de> Deserialize<'de> for Unquoted<bool> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.trim().to_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Ok(Self(true)),
            "false" | "no" | "n" | "off" => Ok(Self(false)),
            _ => Err(de::Error::custom("expected bool")),
        }
    }
}

pub(super) fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    Ok(Option::<Unquoted<usize>>::deserialize(deserializer)?.map(|number| number.0))
}

pub(super) fn switch<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<bool>, D::Error> {
    Ok(Option::<Unquoted<bool>>::deserialize(deserializer)?.map(|switch| switch.0))
}

pub(super) fn word<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Option<T>, D::Error> {
    Ok(Option::<Word<T>>::deserialize(deserializer)?.map(|word| word.0))
}

pub(super) fn needed_word<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    Ok(Word::deserialize(deserializer)?.0)
}

pub(super) fn words<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<Vec<T>>, D::Error> {
    let words = Option::<Vec<Word<T>>>::deserialize(deserializer)?;
    Ok(words.map(|words| words.into_iter().map(|word| word.0).collect()))
}

/// A key that protects a stack. With its last value commented out it would read as absent, and protect nothing.
fn filled<T, E: de::Error>(value: Option<T>) -> Result<Option<T>, E> {
    value.map(Some).ok_or_else(|| E::custom(crate::yaml::EMPTY_GATE))
}

pub(super) fn gate<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    filled(Option::deserialize(deserializer)?)
}

pub(super) fn gate_word<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    filled(word(deserializer)?)
}

pub(super) fn gate_words<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<Vec<T>>, D::Error> {
    filled(words(deserializer)?)
}

/// A key of the file itself. Those that begin with `x-` only hold anchors, as in Compose files.
struct TopKey(String);

impl<'de> Deserialize<'de> for TopKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const KEYS: &[&str] = &["ignore", "max_previews", "stacks"];
        let key = String::deserialize(deserializer)?;
        if KEYS.contains(&key.as_str()) || key.starts_with("x-") {
            Ok(Self(key))
        } else {
            Err(de::Error::unknown_field(&key, KEYS))
        }
    }
}

impl<'de> Deserialize<'de> for File {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FileVisitor)
    }
}

struct FileVisitor;

impl<'de> de::Visitor<'de> for FileVisitor {
    type Value = File;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<File, A::Error> {
        let mut file = File::default();
        while let Some(TopKey(key)) = map.next_key()? {
            match key.as_str() {
                "ignore" => file.ignore = map.next_value()?,
                "max_previews" => {
                    file.max_previews = map.next_value::<Option<Unquoted<usize>>>()?.map(|number| number.0)
                }
                "stacks" => file.stacks = map.next_value()?,
                _ => _ = map.next_value::<de::IgnoredAny>()?,
            }
        }
        Ok(file)
    }
}
