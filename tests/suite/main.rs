//! One test binary, since each would link the AWS SDK anew.

mod spine;
