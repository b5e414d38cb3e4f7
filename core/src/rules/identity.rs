//! Which stack a project is after its folder has moved. Pulumi knows a stack by its name and backend alone, so a move
//! must not shed the stack's rules, claim or record.

#[derive(Debug, PartialEq, Eq)]
pub enum Place<'a> {
    /// It is where it is known, or it is new.
    Own,
    MovedFrom(&'a str),
    /// Several folders with its name have moved at once.
    Unclear,
}

/// All three arguments are folders that hold one name: `present` in the commit at hand, which includes `own`, and
/// `known` from before.
pub fn place<'a>(own: &str, present: &[&str], known: &[&'a str]) -> Place<'a> {
    let vacated: Vec<_> = known.iter().filter(|dir| !present.contains(dir)).collect();
    if known.contains(&own) || vacated.is_empty() {
        return Place::Own;
    }
    let newcomers = present.iter().filter(|dir| !known.contains(dir)).count();
    match vacated[..] {
        [dir] if newcomers == 1 => Place::MovedFrom(dir),
        _ => Place::Unclear,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_is_the_one_whose_folder_it_has_left() {
        let cases: [(&[&str], &[&str], Place); 7] = [
            (&["new"], &["new"], Place::Own),
            (&["new"], &[], Place::Own),
            (&["new", "eu"], &["eu"], Place::Own),
            (&["new"], &["old"], Place::MovedFrom("old")),
            (&["new", "eu"], &["old", "eu"], Place::MovedFrom("old")),
            (&["new"], &["old", "eu"], Place::Unclear),
            (&["new", "other"], &["old"], Place::Unclear),
        ];
        for (present, known, expected) in cases {
            assert_eq!(place("new", present, known), expected, "{present:?} after {known:?}");
        }
    }
}
