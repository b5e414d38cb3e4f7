//! The addresses and keys of `notify`, which a workflow puts into the step's variables.

use std::time::SystemTime;

use stackturn_core::{
    Secret,
    config::receiver::Receiver,
    notice::{Message, Undelivered},
};

use crate::Job;

pub const PREFIX: &str = "STACKTURN_NOTIFY_";

impl Job {
    fn receiver_secret(&self, name: &str) -> Result<Secret, Undelivered> {
        let variable = format!("{PREFIX}{}", name.to_uppercase().replace(['-', '.'], "_"));
        match self.receivers.get(&variable).filter(|value| !value.is_empty()) {
            Some(value) => Ok(Secret::new(value)),
            None => Err(Undelivered::because(format!("the step's `env` has no `{variable}`"))),
        }
    }

    pub(crate) async fn deliver(&self, receiver: &Receiver, message: &Message) -> Result<(), Undelivered> {
        let address = self.receiver_secret(&receiver.to)?;
        let key = receiver.sign.as_ref().map(|name| self.receiver_secret(name)).transpose()?;
        stackturn_pipeline::notify::post(&address, key.as_ref(), message, SystemTime::now().into()).await
    }
}
