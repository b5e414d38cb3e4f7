//! The path of a resource's property, as Pulumi writes it.

pub(crate) fn parts(path: &str) -> Vec<&str> {
    path.split(['.', '[', ']', '"']).filter(|part| !part.is_empty()).collect()
}

pub(crate) fn is_etag(path: &str) -> bool {
    parts(path).last().is_some_and(|name| name.eq_ignore_ascii_case("etag"))
}

/// The exact keys and indexes of a path such as `tags["a.b"].ports[1]`.
pub(crate) fn keys(mut path: &str) -> Vec<String> {
    let mut keys = Vec::new();
    while !path.is_empty() {
        path = path.trim_start_matches(['.', '[']);
        let mut quoted = serde_json::Deserializer::from_str(path).into_iter::<String>();
        let length = match quoted.next() {
            Some(Ok(key)) => {
                keys.push(key);
                quoted.byte_offset()
            }
            _ => {
                let length = path.find(['.', '[', ']']).unwrap_or(path.len());
                keys.push(path[..length].to_owned());
                length
            }
        };
        path = path[length..].trim_start_matches(']');
    }
    keys
}
