//! The envelope around everything that is stored or queued: `{"v": FORMAT, "data": …}`.

mod format_1;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::Problem;

/// Raise this, with a migration, when a change makes new data unreadable to older binaries.
pub const FORMAT: u32 = 2;

/// A lock's row stays in this format, so that all versions exclude each other.
const LOCK_FORMAT: u32 = 1;

/// A worker sends its [`VERSION`] in this header. Only one of the server's own version keeps all of the server's rules.
pub const VERSION_HEADER: &str = "stackturn-version";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A type that the store keeps under an id.
pub trait Record: Serialize + DeserializeOwned + Clone + PartialEq + Send + Sync {
    const KIND: &'static str;
    /// Listed kinds share one partition. The others get one each, which spreads their load.
    const LISTED: bool = false;
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    v: u32,
    data: T,
}

pub fn encode<T: Serialize>(data: &T) -> String {
    serde_json::to_string(&Envelope { v: FORMAT, data }).expect("stored types have only string keys")
}

pub fn encode_for_lock<T: Serialize>(data: &T) -> String {
    serde_json::to_string(&Envelope { v: LOCK_FORMAT, data }).expect("stored types have only string keys")
}

/// Also upgrades a record of an earlier format.
pub fn decode_record<R: Record>(bytes: &[u8]) -> anyhow::Result<R> {
    if let Ok(Envelope { v: FORMAT, data }) = serde_json::from_slice::<Envelope<R>>(bytes) {
        return Ok(data);
    }
    let Envelope { v, mut data } = serde_json::from_slice::<Envelope<serde_json::Value>>(bytes)?;
    check_format(v)?;
    if v == 1 && data.is_object() {
        format_1::upgrade(R::KIND, &mut data);
    }
    Ok(serde_json::from_value(data)?)
}

/// For messages, reports and others whose shape is the same in every format.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<T> {
    let parsed = serde_json::from_slice::<Envelope<T>>(bytes);
    // A newer format may not parse at all, and its number is then the better thing to report.
    check_format(match &parsed {
        Ok(envelope) => envelope.v,
        Err(_) => serde_json::from_slice::<Envelope<serde::de::IgnoredAny>>(bytes)?.v,
    })?;
    Ok(parsed?.data)
}

pub fn check_format(found: u32) -> Result<(), Problem> {
    if found <= FORMAT {
        return Ok(());
    }
    Err(Problem::new(
        format!("this data is in format {found}, and this Stackturn reads formats up to {FORMAT}"),
        "A newer Stackturn wrote it. Upgrade this one; the data was left as it is.",
    ))
}
