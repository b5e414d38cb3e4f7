//! The path of a resource's property, as Pulumi writes it.

pub(crate) fn parts(path: &str) -> Vec<&str> {
    path.split(['.', '[', ']', '"']).filter(|part| !part.is_empty()).collect()
}

pub(crate) fn is_etag(path: &str) -> bool {
    parts(path).last().is_some_and(|name| name.eq_ignore_ascii_case("etag"))
}
