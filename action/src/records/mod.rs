//! What the Action keeps on GitHub between jobs, and how it comes back into the engine's store.
//!
//! | Record | Kept in | Believed because |
//! |---|---|---|
//! | a stack's deploys and holds | its Deployments | a deploy's job has sealed each |
//! | its accepted policy findings | Deployments of their own | the same |
//! | what a person was shown | each job's comment | it gives the comment's very text |
//! | a stack's drift | its issue | the same, and a repair by the schedule checks again |
//! | review stacks | a comment | it gives no right that a pull request lacks |

pub mod accepted;
pub mod branch;
pub mod comments;
mod first_format;
pub mod history;
pub mod issues;
pub mod memory;
pub mod pulls;
pub mod reviews;
mod stacks;
