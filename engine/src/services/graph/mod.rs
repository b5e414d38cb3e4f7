//! The graph of the stacks that read each other: how it is learned and kept, and what it means for a destroy.

pub mod destroys;
pub mod endings;
pub mod reading;
