//! Virtual environments and pnpm's scripts hold their own absolute path, yet one install must serve every stack.
//!
//! Workspaces' paths differ only in one name of a fixed length. So swapping that name is safe even in binary files.

const PLACEHOLDER: &[u8] = b"__stackturn_id__";

/// Larger files are programs and archives, which are not searched.
pub const MAX_BYTES: u64 = 4 << 20;

/// True if `from` was there.
fn swap(bytes: &mut [u8], from: &[u8], to: &[u8]) -> bool {
    if from.len() != to.len() {
        return false;
    }
    let places: Vec<usize> = memchr::memmem::find_iter(bytes, from).collect();
    for place in &places {
        bytes[*place..place + to.len()].copy_from_slice(to);
    }
    !places.is_empty()
}

/// True if `bytes` named the workspace.
pub fn to_placeholder(bytes: &mut [u8], workspace: &str) -> bool {
    swap(bytes, workspace.as_bytes(), PLACEHOLDER)
}

pub fn to_workspace(bytes: &mut [u8], workspace: &str) {
    swap(bytes, PLACEHOLDER, workspace.as_bytes());
}

pub fn has_placeholder(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, PLACEHOLDER).is_some()
}
